package durable

import (
	"context"
	"net/http"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

func TestPreferences(t *testing.T) {
	for prefer, seconds := range map[string]time.Duration{
		"": 5, "wait=soon": 5, "wait=-1": 5, "wait=0": 0, `WAIT = "7"; x=y, wait=9`: 7, "wait=99999999999999999999": 60,
		"respond-async": 0, "respond-async, wait=10": 10,
	} {
		assert.Equal(t, seconds*time.Second, waitFor(http.Header{"Prefer": {prefer}}, 5*time.Second), prefer)
	}
}

func TestARunOutlivesItsClientByFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, leave := context.WithCancel(t.Context())
		ctx, cancel := outliving(client)
		defer cancel()
		time.Sleep(time.Hour)
		leave()
		left := time.Now()
		<-ctx.Done()
		assert.Equal(t, 5*time.Minute, time.Since(left))
	})
}

func TestAnOperatorReachesTheStoreOfAConfigurationThatIsStillStarting(t *testing.T) {
	starting := &app{Store: settings.Store{SQLite: filepath.Join(t.TempDir(), "store.db")}}
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	defer cancel()
	require.NoError(t, starting.Provision(ctx))
	require.NoError(t, starting.Start())
	found, err := activeApp()
	require.NoError(t, err)
	assert.Same(t, starting, found)

	require.NoError(t, starting.Cleanup())
	found, _ = activeApp()
	assert.NotSame(t, starting, found)
}
