package durable_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestNoStoreIsOpenedUnlessAHandlerNeedsOne(t *testing.T) {
	t.Parallel()
	at, home := storetest.SQLite(t), t.TempDir()
	assert.Zero(t, subcommand(t, storeAt(at, ""), "retry_dedupe\n"+queueTo("a:1", ""), "validate").Exit)
	p := start(t, storeAt(at, ""), "respond ok", "XDG_DATA_HOME="+home)
	assert.JSONEq(t, "[]", p.Ask("/retry/queues"))
	assert.JSONEq(t, "[]", p.Ask("/retry/keys"))
	assert.NoDirExists(t, filepath.Dir(at.Path))
	p.load("", "retry_dedupe")
	assert.FileExists(t, filepath.Join(home, "caddy", "retry", "store.db"))
}

func TestCountsAndWaitsSurviveACrash(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, down, ok)
		site := queueTo(u.Addr, "initial_delay 16s; random_jitter 0")
		p := start(t, storeAt(at, ""), site)
		id := p.enqueue("/", "")
		before := p.await(id, "last_status", "503")
		p.Kill()
		p = start(t, storeAt(at, ""), site)
		assert.EqualValues(t, 2, p.await(id, "state", "delivered").Get("attempts").Int())
		hits := u.Hits("/")
		assert.WithinDuration(t, hits[0].At.Add(16*time.Second), before.Get("next_attempt_at").Time(), 5*time.Second)
		assert.GreaterOrEqual(t, hits[1].At.Sub(hits[0].At), 15990*time.Millisecond)
	})
}

func TestReloadsAndAStopRepeatNothing(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		open := make(gate)
		old, next := caddytest.StartUpstream(t, open.then(ok)), caddytest.StartUpstream(t, ok)
		p := start(t, storeAt(at, ""), queueTo(old.Addr, ""))
		id := p.enqueue("/", "")
		awaitHits(t, old, "/", 1)
		p.load(storeAt(at, ""), queueTo(next.Addr, ""))
		p.await(p.enqueue("/later", ""), "state", "delivered")
		time.AfterFunc(time.Second, func() { close(open) })
		p.Stop()

		p = start(t, storeAt(at, ""), queueTo(next.Addr, ""))
		assert.JSONEq(t, `["delivered", 1]`, p.status(id).Get("[state,attempts]").Raw)
		assert.Empty(t, next.Hits("/"))
		assert.Empty(t, old.Hits("/later"))
	})
}

func TestAReloadThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	u, wrong, at := caddytest.StartUpstream(t, ok), caddytest.StartUpstream(t, ok), storetest.SQLite(t)
	p := start(t, storeAt(at, "secret right"), queueTo(u.Addr, ""))
	portTaken := lines("}; http://%s {; bind 127.0.0.1", u.Addr)
	for want, config := range map[string]caddytest.Config{
		"the secret is not this store's": {Global: storeAt(at, "secret wrong"), Site: queueTo(wrong.Addr, "")},
		"address already in use":         {Global: storeAt(at, "secret right"), Site: queueTo(wrong.Addr, "") + portTaken},
	} {
		assert.Contains(t, p.Change(config).TryReload().Body, want)
		p.await(p.enqueue("/", ""), "state", "delivered")
	}
	assert.Empty(t, wrong.Hits("/"))
}

func TestAQueueThatIsNoLongerConfiguredWaitsAndIsListed(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		p := start(t, storeAt(at, ""), queueTo(closedPort(t), "max_delay 50ms"))
		id := p.enqueue("/", "")
		for _, site := range []string{"retry_dedupe", "respond ok"} {
			p.load(storeAt(at, ""), site)
			eventually(t, "it is listed", func() bool {
				return gjson.Get(p.Ask("/retry/queues"), "0.[name,configured,pending]").Raw == `["q",false,1]`
			})
		}
		p.load(storeAt(at, ""), queueTo(caddytest.StartUpstream(t, ok).Addr, ""))
		p.await(id, "state", "delivered")
	})
}

func TestAWrongSecretFailsTheStartAndLosesNothing(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		p := start(t, storeAt(at, "secret {env.SECRET}"), queueTo(closedPort(t), "max_delay 50ms"), "SECRET=right")
		id := p.enqueue("/?private", "private", "Authorization: private", "Idempotency-Key: private")
		p.Stop()
		if at.Path != "" {
			file, err := os.ReadFile(at.Path)
			require.NoError(t, err)
			assert.NotContains(t, string(file), "private")
		}
		site := queueTo(caddytest.StartUpstream(t, caddytest.Echo).Addr, "")
		assertSays(t, subcommand(t, storeAt(at, "secret wrong"), site, "run"), "secret: the secret is not this store's")

		p = start(t, storeAt(at, "secret newer right"), site)
		p.await(id, "state", "delivered")
		assert.Equal(t, "private", p.Call("GET", "/?retry_response="+id).Body)
	})
}

func TestAStoreThatCannotBeOpenedFailsTheStart(t *testing.T) {
	t.Parallel()
	assertSays(t, subcommand(t, "retry_store sqlite Caddyfile", "retry_dedupe", "run"), "Caddyfile: file is not a database")
	out := subcommand(t, "retry_store postgres postgres://me:hunter2@"+closedPort(t)+"/db", "retry_dedupe", "run")
	assertSays(t, out, "connection refused")
	assert.NotContains(t, out.Stderr, "hunter2")
}

func TestWhileTheDatabaseIsAwayNothingIsAcceptedOrLost(t *testing.T) {
	t.Parallel()
	server, open := storetest.OwnServer(t), make(gate)
	u := caddytest.StartUpstream(t, open.then(answer(201, "made")))
	global := storeAt(store.Location{URL: server.URL("postgres")}, "")
	site := lines("handle /pay* {; retry_dedupe; reverse_proxy %s; }", u.Addr) + queueTo(u.Addr, "")
	p, other := start(t, global, site), start(t, global, site)
	id, paid := p.enqueue("/", ""), make(chan caddytest.Reply)
	go func() { paid <- p.post("/pay", "", "Idempotency-Key: k") }()
	awaitHits(t, u, "/", 1)
	awaitHits(t, u, "/pay", 1)

	require.NoError(t, server.Crash())
	close(open)
	assert.Equal(t, "201 made", summary(<-paid), "the client still gets its answer")
	for _, path := range []string{"/", "/pay/more"} {
		refused := p.post(path, "", "Idempotency-Key: new")
		assert.Equal(t, "503 store_unavailable", summary(refused))
		assert.NotEmpty(t, refused.Header.Get("Retry-After"))
	}
	p.Reload()
	assert.Equal(t, 503, p.admin("GET", "/retry/queues").Status)
	time.Sleep(6 * time.Second) // every heartbeat is old now

	require.NoError(t, server.Up())
	other.await(id, "state", "delivered")
	eventually(t, "the answer is stored", func() bool { return summary(other.post("/pay", "", "Idempotency-Key: k")) == "201 made" })
	eventually(t, "it accepts again", func() bool { return p.post("/later", "").Status == 202 })
	awaitHits(t, u, "/later", 1)
	assert.Equal(t, []int{1, 1, 0}, []int{len(u.Hits("/")), len(u.Hits("/pay")), len(u.Hits("/pay/more"))})
	p.Await("the store is failing", 1)
	p.Await("the store works again", 1)
	assert.NotContains(t, p.Log()+other.Log(), "taking over")
	assert.NotContains(t, p.Log(), "hunter2")
}
