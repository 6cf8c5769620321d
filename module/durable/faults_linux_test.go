package durable_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func (p proxy) limitFiles(size uint64) {
	require.NoError(p.t, unix.Prlimit(p.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
}

func TestAFullDiskRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	open := make(gate)
	u := caddytest.StartUpstream(t, open.then(ok))
	p := start(t, "", queueTo(u.Addr, ""))
	ids := []string{p.enqueue("/", ""), p.enqueue("/", "")}
	awaitHits(t, u, "/", 2)
	p.limitFiles(1)
	close(open)
	assert.Equal(t, "503 store_unavailable", summary(p.post("/", strings.Repeat("x", 100_000))))
	assert.Contains(t, p.Await("the store is failing", 1)[0].Get("error").Str, "disk")
	time.Sleep(time.Second)
	assert.Equal(t, "delivering", p.status(ids[0]).Get("state").Str)

	p.limitFiles(unix.RLIM_INFINITY)
	for _, id := range append(ids, p.enqueue("/", "")) {
		p.await(id, "state", "delivered")
	}
	assert.Len(t, u.Hits("/"), 3)
}

func TestAFrozenInstanceIsReplacedAndThenWorksAgain(t *testing.T) {
	t.Parallel()
	open := make(gate)
	u := caddytest.StartUpstream(t, open.then(answer(400, "late")), answer(201, "made"))
	global := storeAt(storetest.Postgres(t), "")
	site := lines("handle /pay {; retry_dedupe; reverse_proxy %s; }", u.Addr) + queueTo(u.Addr, "attempt_timeout 2m")
	frozen := start(t, global, site)
	id, paid := frozen.enqueue("/", ""), make(chan caddytest.Reply, 1)
	go func() { paid <- frozen.post("/pay", "", "Idempotency-Key: k") }()
	awaitHits(t, u, "/", 1)
	awaitHits(t, u, "/pay", 1)
	other := start(t, global, site)

	require.NoError(t, unix.Kill(frozen.Pid(), unix.SIGSTOP))
	require.NoError(t, unix.Waitid(unix.P_PID, frozen.Pid(), new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil), "its threads stop one by one")
	close(open)
	other.await(id, "state", "delivered")
	assert.Equal(t, "409 outcome_unknown", summary(other.post("/pay", "", "Idempotency-Key: k")))
	require.NoError(t, unix.Kill(frozen.Pid(), unix.SIGCONT))
	<-paid
	eventually(t, "the late answer is stored", func() bool { return summary(other.post("/pay", "", "Idempotency-Key: k")) == "400 late" })

	other.Stop()
	frozen.await(frozen.enqueue("/", ""), "state", "delivered")
	assert.Equal(t, "201 made", summary(frozen.Call("GET", "/?retry_response="+id)))
	assert.Equal(t, []int{3, 1}, []int{len(u.Hits("/")), len(u.Hits("/pay"))})
	assert.Empty(t, frozen.Entries("taking over"))
}

func TestAStoreThatFailsUnderALargeBodyCutsNothingShort(t *testing.T) {
	t.Parallel()
	open, large := make(gate), strings.Repeat("x", 400_000)
	auth, u := caddytest.StartUpstream(t, open.then(ok)), caddytest.StartUpstream(t, caddytest.Echo)
	at := storetest.SQLite(t)
	p := start(t, storeAt(at, ""), lines(`retry_queue q {; max_attempts 1; attempt_timeout 2s; deliver {; route {; forward_auth %s {; uri /; }; `+
		`request_body {; set {http.request.body}; }; reverse_proxy %s; }; }; }`, auth.Addr, u.Addr))
	id := p.enqueue("/", large)
	awaitHits(t, auth, "/", 1)
	run := func(statement string) {
		_, err := openSQLite(t, at).ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
	run(`ALTER TABLE retry_parts RENAME TO away`)
	close(open)
	p.await(id, "state", "pending")
	run(`ALTER TABLE away RENAME TO retry_parts`)
	assert.EqualValues(t, 1, p.await(id, "state", "delivered").Get("attempts").Int())
	assert.Len(t, p.Call("GET", "/?retry_response="+id).Body, len(large))
	assert.Len(t, u.Hits("/"), 1)
}
