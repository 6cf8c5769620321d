package durable_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sys/unix"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestLargeUploadsSpillAndCrowdOutNoSmallOne(t *testing.T) {
	t.Parallel()
	arrived := make(chan string, 3)
	u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		arrived <- string(body)
		ok(w, r)
	})
	p := start(t, "", lines("handle /pay {; retry_dedupe; reverse_proxy %s; }", u.Addr)+queueTo(u.Addr, ""))
	const uploads, size = 70, 2 << 20
	most := strings.Repeat("x", size-1)
	var unfinished []net.Conn
	for i := range uploads {
		conn, err := net.Dial("tcp", p.Addr)
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: a\r\nIdempotency-Key: %d\r\nContent-Length: %d\r\n\r\n%s", []string{"/", "/pay"}[i%2], i, size, most)
		unfinished = append(unfinished, conn)
	}
	buffered := func(medium string) float64 {
		return p.Metric("caddy_retry_store_buffered_bytes", `medium="`+medium+`"`)
	}
	eventually(t, "they have all arrived", func() bool { return buffered("memory")+buffered("disk") > uploads*(size-128<<10) })
	assert.LessOrEqual(t, buffered("memory"), float64(64<<20))
	p.await(p.enqueue("/small", "small"), "state", "delivered")
	assert.Equal(t, "200 ok", summary(p.post("/pay", "small", key)))

	_, _ = io.WriteString(unfinished[uploads-2], "!")
	assert.True(t, <-arrived+<-arrived+<-arrived == "smallsmall"+most+"!", "one that has spilled arrives whole")
	for _, conn := range unfinished {
		conn.Close()
	}
	eventually(t, "all is given back", func() bool { return buffered("memory")+buffered("disk") == 0 })
}

func TestWithoutRoomToSpillOnlyLargeBodiesAreRefused(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", queueTo(u.Addr, ""), "TMPDIR="+filepath.Join(t.TempDir(), "missing"))
	assert.Equal(t, "503 no_room_for_body", summary(p.post("/", strings.Repeat("x", 1200<<10))))
	p.Await("a large body cannot be held in a temporary file", 1)
	p.await(p.enqueue("/", "small"), "state", "delivered")
	assert.Len(t, u.Hits("/"), 1)
}

func TestAFullDiskDoesNotKeepCaddyFromStarting(t *testing.T) {
	t.Parallel()
	u, at := caddytest.StartUpstream(t, ok), storetest.SQLite(t)
	site := lines("handle /other {; respond other; }")
	p := start(t, "", site)
	p.limitFiles(1)
	p.load(storeAt(at, ""), site+queueTo(u.Addr, ""))
	assert.Equal(t, "200 other", summary(p.Call(http.MethodGet, "/other")))
	assert.Equal(t, "503 store_unavailable", summary(p.post("/", "")))
	assert.Zero(t, p.Metric("caddy_retry_store_up"))

	p.limitFiles(unix.RLIM_INFINITY)
	p.Await("the store works again", 1)
	p.await(p.enqueue("/", ""), "state", "delivered")
}

func TestAStopEndsWithinTheGracePeriodAndWhatItCutOffRunsAgain(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Hang, ok)
	global, site := storeAt(storetest.SQLite(t), "")+"grace_period 2s\n", queueTo(u.Addr, "attempt_timeout 1h; max_attempts 1")
	p := start(t, global, site)
	waiting := make(chan caddytest.Reply)
	go func() { waiting <- p.post("/", "", "Prefer: wait=60") }()
	awaitHits(t, u, "/", 1)
	p.Stop()
	reply := <-waiting
	require.Equal(t, http.StatusAccepted, reply.Status, "a client that waits still learns the id")
	start(t, global, site).await(gjson.Get(reply.Body, "id").Str, "state", "delivered")
}
