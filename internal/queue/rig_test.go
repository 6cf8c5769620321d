package queue

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

const patience = time.Minute

// rig is an engine with one queue, whose attempts the test answers one by one.
type rig struct {
	*Engine
	t        *testing.T
	queue    *Queue
	attempts chan call
}

type call struct {
	*Request
	body   string
	ctx    context.Context
	answer chan<- int
}

func newRig(t *testing.T, at store.Location) *rig {
	t.Helper()
	s, err := store.Open(at, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	r := &rig{Engine: New(s), t: t, attempts: make(chan call, 1000)}
	r.queue = &Queue{
		Name: "q", Concurrency: 4, MaxPending: 1000, MaxResponse: 1 << 20, Keep: time.Hour, KeepDead: time.Hour,
		Observe: func(*Delivery, Outcome) {},
		Send: func(ctx context.Context, request *Request, terms outcome.Terms) Outcome {
			terms.Permitted()
			answer, status := make(chan int, 1), http.StatusOK
			r.attempts <- call{request, bodyOf(request), ctx, answer}
			select {
			case status = <-answer:
			case <-ctx.Done():
				return Outcome{Kind: policy.KindOther, Err: ctx.Err()}
			case <-t.Context().Done():
			}
			return Outcome{Response: &store.Response{Status: status}}
		},
	}
	r.limit(policy.Settings{MaxAttempts: policy.Unlimited, InitialDelay: new(time.Duration(0))})
	t.Cleanup(func() {
		r.Stop()
		s.Close()
	})
	return r
}

func (r *rig) serve() *rig {
	r.Serve(map[string]*Queue{"q": r.queue})
	return r
}

func (r *rig) accept(body, order string) string {
	r.t.Helper()
	d, _, err := r.offer(body, Keys{Order: order})
	require.NoError(r.t, err)
	return d.ID
}

func (r *rig) offer(body string, keys Keys) (d *Delivery, repeat bool, err error) {
	return r.Accept(r.t.Context(), r.queue, &Request{Method: http.MethodPost, URI: "/", Content: strings.NewReader(body)}, keys)
}

func bodyOf(request *Request) string {
	body, _ := io.ReadAll(replay.Open(request.Content))
	return string(body)
}

func (r *rig) limit(settings policy.Settings) {
	var err error
	r.queue.Policies, err = policy.New(policy.Config{Settings: settings})
	require.NoError(r.t, err)
}

// die accepts a request, and lets it die.
func (r *rig) die(body string, keys Keys) string {
	r.t.Helper()
	d, _, err := r.offer(body, keys)
	require.NoError(r.t, err)
	r.next(body).answer <- 400
	return r.await(d.ID, Dead).ID
}

func (r *rig) eventually(condition func() bool, what string) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, 5*time.Millisecond, what)
}

func (r *rig) next(body string) call {
	r.t.Helper()
	select {
	case c := <-r.attempts:
		require.Equal(r.t, body, c.body)
		return c
	case <-time.After(patience):
		require.FailNow(r.t, "no attempt", body)
		return call{}
	}
}

// idle shows that nothing else is due, by a request that would come after it.
func (r *rig) idle() {
	r.t.Helper()
	id := r.accept("probe", "")
	r.next("probe").answer <- 200
	r.await(id, Delivered)
	assert.Empty(r.t, r.attempts)
}

func (r *rig) await(id string, state State) (d *Delivery) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		d, _ = r.Get("q", id)
		return d != nil && d.State == state
	}, patience, 5*time.Millisecond, state)
	return d
}

func (r *rig) exec(statement string, args ...any) {
	r.t.Helper()
	require.NoError(r.t, r.store.Write(func(tx *store.Tx) error { return tx.Exec(statement, args...) }))
}

func (r *rig) rows(table string) (n int) {
	assert.NoError(r.t, r.store.Read(func(tx *store.Tx) error {
		_, err := tx.Get([]any{&n}, `SELECT count(*) FROM `+table)
		return err
	}))
	return n
}

func (r *rig) summary() *Summary {
	all, err := r.Summaries()
	require.NoError(r.t, err)
	return all[0]
}
