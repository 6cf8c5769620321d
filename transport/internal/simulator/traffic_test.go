// Package simulator_test sends seeded traffic through the real transport to model upstreams, on a fake clock.
// One seed gives one result.
package simulator_test

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/transport"
)

// phase is a stretch of traffic, at a multiple of the run's rate.
type phase struct{ factor, seconds float64 }

// scenario is an upstream and the traffic that it gets. Sizes are in proportion to the rate.
type scenario struct {
	name     string
	upstream func(w world) model
	traffic  []phase       // It keeps arriving however slowly it is answered,
	clients  int           // unless so many clients work through the same requests, each one at a time.
	odd      float64       // the share of requests that go to one path or come from one tenant; they are not judged
	oddPath  string        // empty for a tenant, which nothing in the URL's path gives away
	timeout  time.Duration // the attempt_timeout that a user would set
	also     []comparison  // beside those that hold for all
	rates    [2]float64    // the lowest and highest at which it makes sense, or zero
}

// trip is one request.
type trip struct {
	number     int
	odd        bool
	lot        float64 // from 0 to 1; by this a model tells large requests from small ones
	sent, took time.Duration
	ok         bool
}

type tripKey struct{}

// run is one scenario with one configuration and one seed.
type run struct {
	scenario
	seed      uint64
	began     time.Time
	turns     *turns
	transport *transport.Transport
	requests  sync.WaitGroup
}

func simulate(t *testing.T, s scenario, c setup, rate float64, seed uint64) (r result) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		x := &run{scenario: s, seed: seed, began: time.Now(), turns: newTurns()}
		base := &server{model: s.upstream(world{rate: rate, random: rand.New(rand.NewPCG(seed, 2))}), began: x.began, turns: x.turns}
		config := c.config(t, rate)
		config.Base, config.AttemptTimeout = base, s.timeout
		var err error
		x.transport, err = transport.New(config)
		require.NoError(t, err)

		r.trips = s.plan(rate, rand.New(rand.NewPCG(seed, 1)))
		done := make(chan struct{})
		go func() {
			defer close(done)
			x.send(t.Context(), r.trips)
		}()
		x.turns.grant(done)
		r.took, r.answers, r.hits = time.Since(x.began), base.served, float64(len(base.served))/float64(len(r.trips))
		r.trips = slices.DeleteFunc(r.trips, func(t trip) bool { return t.odd })
	})
	return r
}

// plan draws the requests. They arrive independently of each other, and so in clumps.
func (s scenario) plan(rate float64, random *rand.Rand) (trips []trip) {
	gap := random.ExpFloat64
	if s.clients > 0 { // only their number matters
		gap = func() float64 { return 1 - 1e-9 }
	}
	var begin float64
	for _, p := range s.traffic {
		for at := gap() / (rate * p.factor); at < p.seconds; at += gap() / (rate * p.factor) {
			trips = append(trips, trip{number: len(trips), sent: seconds(begin + at), odd: random.Float64() < s.odd, lot: random.Float64()})
		}
		begin += p.seconds
	}
	return trips
}

// send returns when every request has had its answer.
func (x *run) send(ctx context.Context, trips []trip) {
	defer x.requests.Wait()
	idle := make(chan struct{}, x.clients)
	for i := range trips {
		next := &trips[i]
		switch {
		case x.clients == 0:
			_ = x.turns.await(ctx, i, time.Until(x.began.Add(next.sent)))
		case i >= x.clients:
			<-idle
			fallthrough
		default:
			_ = x.turns.await(ctx, i, 0)
		}
		x.requests.Go(func() {
			x.make(ctx, next)
			if x.clients > 0 {
				idle <- struct{}{}
			}
		})
	}
}

func (x *run) make(ctx context.Context, t *trip) {
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "http", Host: "api.test:80", Path: "/"}}
	if t.odd {
		req.URL.Path = cmp.Or(x.oddPath, "/")
	}
	random := rand.New(rand.NewPCG(x.seed, uint64(3+t.number)))
	route := transport.Route{Upstream: req.URL.Host, Proxied: proxied.Facts{
		Jitter: func(least, most time.Duration) time.Duration {
			return least + time.Duration(random.Float64()*float64(most-least))
		},
		// The transport asks this after every wait.
		Withdrawn: func(*http.Request) bool { return x.turns.await(ctx, t.number, 0) != nil },
	}}
	t.sent = time.Since(x.began)
	got := x.transport.Forward(req.WithContext(context.WithValue(ctx, tripKey{}, t)), route)
	t.took = time.Since(x.began) - t.sent
	if got.Response != nil {
		t.ok = got.Response.StatusCode == http.StatusOK
		_ = got.Response.Body.Close()
	}
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }
