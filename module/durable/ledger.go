package durable

import (
	"context"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/fleet/ledger"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/ledgers"
)

// followingLedger is a limit's ledger in whichever engine is open at a location, since a limit outlives the configuration that made it.
type followingLedger struct {
	location store.Location
	started  <-chan struct{} // Before that configuration has started, the store may not be open yet.
	limit    string
	latest   atomic.Pointer[engine]
}

func linkLedger(ctx caddy.Context, identity ...string) (ledgers.Link, error) {
	a, err := appOf(ctx)
	if err != nil {
		return ledgers.Link{}, err
	}
	at := a.config.location
	return ledgers.Link{
		Ledger:     &followingLedger{location: at, started: a.started, limit: store.Hash(identity...)},
		Location:   store.Hash(at.Path, at.URL),
		BeforeExit: func(giveBack func()) { a.sharedLimits = append(a.sharedLimits, giveBack) },
	}, nil
}

// use calls f while it keeps the engine open.
func (l *followingLedger) use(ctx context.Context, f func(ledger.Stored) error) error {
	select {
	case <-l.started:
	case <-ctx.Done():
		return ctx.Err()
	}
	e := l.latest.Load()
	if e == nil || !e.retain() {
		e = retainOpenEngine(l.location)
		if e == nil {
			return fleet.ErrClosed
		}
		l.latest.Store(e)
	}
	defer e.release()
	e.hasLent.Store(true)
	return f(ledger.Stored{Store: e.store, Limit: l.limit})
}

func (l *followingLedger) Exchange(ctx context.Context, size fleet.Capacity, claims []fleet.Claim) (grants []fleet.LimitGrant, err error) {
	err = l.use(ctx, func(open ledger.Stored) (err error) {
		grants, err = open.Exchange(ctx, size, claims)
		return err
	})
	return grants, err
}

func (l *followingLedger) Uses(ctx context.Context, size fleet.Capacity) (uses []fleet.Usage, err error) {
	err = l.use(ctx, func(open ledger.Stored) (err error) {
		uses, err = open.Uses(ctx, size)
		return err
	})
	return uses, err
}

func (l *followingLedger) Instances() int {
	if e := l.latest.Load(); e != nil {
		return e.store.Instances()
	}
	return 1
}
