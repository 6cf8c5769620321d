package durable_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

func queueWithKeys(upstream string) string {
	return queueTo(upstream+" {; transport retry {; credentials {; key a secret-a; key b secret-b; key c secret-c; header Key; }; }; }", "")
}

func keysAt(u *caddytest.Upstream) (keys string) {
	for _, h := range u.Hits("/") {
		keys += strings.TrimPrefix(h.Header.Get("Key"), "secret-")
	}
	return keys
}

func TestADeliveryMovesBetweenKeysWithinOneAttempt(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Answer(401, ""), caddytest.Answer(429, "", "Retry-After: 60"), caddytest.Echo)
	p := start(t, "", queueWithKeys(u.Addr))
	status := p.await(p.enqueue("/", strings.Repeat("x", 2<<20)), "state", "delivered")
	assert.EqualValues(t, 1, status.Get("attempts").Int())
	assert.ElementsMatch(t, []byte("abc"), []byte(keysAt(u)))
}

func TestADeliveryThatMayHaveRunStaysWithItsKeyThroughARestart(t *testing.T) {
	t.Parallel()
	at := store.Location{Path: filepath.Join(t.TempDir(), "store.db")}
	limited := caddytest.Answer(429, "")
	u := caddytest.StartUpstream(t, limited, caddytest.Answer(503, "", "Retry-After: 2"), limited, caddytest.Echo)
	p := start(t, storeAt(at, ""), queueWithKeys(u.Addr))
	id := p.enqueue("/", "10")
	p.await(id, "last_status", "503")
	p.Stop()

	p = start(t, storeAt(at, ""), queueWithKeys(u.Addr))
	p.await(id, "state", "delivered")
	keys := keysAt(u)
	assert.Equal(t, strings.Repeat(keys[1:2], 3), keys[1:])
	assert.NotEqual(t, keys[0], keys[1])

	p.Stop()
	files, _ := filepath.Glob(at.Path + "*")
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NotContains(t, string(data), "secret-")
	}
}

func TestADeliveryOutlastsADeadKeyBesideOnesThatRest(t *testing.T) {
	t.Parallel()
	limited := caddytest.Answer(429, "", "Retry-After: 1")
	u := caddytest.StartUpstream(t, limited, limited, caddytest.Answer(401, ""), caddytest.Echo)
	p := start(t, "", queueWithKeys(u.Addr))
	status := p.await(p.enqueue("/", "10"), "state", "delivered")
	assert.EqualValues(t, 2, status.Get("attempts").Int())
}

func TestDeliveriesWaitOutAShortRestAtNoCostInAttempts(t *testing.T) {
	t.Parallel()
	limited := caddytest.Answer(429, "", "Retry-After: 2")
	u := caddytest.StartUpstream(t, limited, limited, limited, caddytest.Echo)
	p := start(t, "", queueWithKeys(u.Addr))
	p.await(p.enqueue("/", "first"), "last_status", "429")
	status := p.await(p.enqueue("/", "second"), "state", "delivered")
	assert.EqualValues(t, 1, status.Get("attempts").Int())
	assert.GreaterOrEqual(t, u.Hits("/")[3].At.Sub(u.Hits("/")[0].At), 2*time.Second)
}

func TestAKeyIsFreedWhenEveryAPIKeyWasRefused(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Answer(403, ""), caddytest.Answer(429, ""), caddytest.Echo)
	p := start(t, "", lines("retry_dedupe; reverse_proxy %s {; transport retry {; credentials {; key a 1; key b 2; invalid input.response.status == 403; }; }; }", u.Addr))
	assert.Equal(t, http.StatusTooManyRequests, p.post("/", "10", "Idempotency-Key: 1").Status)
	assert.Equal(t, "200 10", summary(p.post("/", "10", "Idempotency-Key: 1")))
}
