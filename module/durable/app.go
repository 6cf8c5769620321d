package durable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

const appName = "retry_store"

// app is where retry_queue and retry_dedupe keep what must survive a crash, and where instances share their limits.
// It opens its store when it starts, and only if a handler or a limit has joined it.
type app struct {
	settings.Store

	config       storeConfig
	queues       map[string]*queueHandler
	queueViews   map[string]operate.QueueView
	dedupes      map[string][]string // the names of the labels of each
	hasConsole   bool
	sharedLimits []func()                   // Each has one give back what it holds.
	servers      map[*caddyhttp.Server]bool // those with a retry_dedupe

	// started is closed once Start has ended. Apps start in no fixed order, so requests may come before that.
	started    chan struct{}
	endStartUp func()
	engine     atomic.Pointer[engine] // nil while the disk is too full to open the store
	left       chan struct{}          // closed by Cleanup
	joining    sync.WaitGroup
	listed     lifecycle.Holder
}

func (*app) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appName, New: func() caddy.Module { return new(app) }}
}

func (a *app) Provision(ctx caddy.Context) error {
	a.queues, a.started = map[string]*queueHandler{}, make(chan struct{})
	a.queueViews, a.dedupes = map[string]operate.QueueView{}, map[string][]string{}
	a.servers, a.left = map[*caddyhttp.Server]bool{}, make(chan struct{})
	a.endStartUp = sync.OnceFunc(func() { close(a.started) })
	if err := a.resolve(); err != nil {
		return err
	}
	lifecycle.Keep(&a.listed, a, a)
	return observe.RegisterMetrics(ctx, "store", a.collect)
}

func (a *app) resolve() error {
	resolved, err := a.Resolve()
	if err != nil {
		return err
	}
	a.config = storeConfig{
		location: store.Location{Path: resolved.SQLite, URL: resolved.Postgres},
		secrets:  resolved.Secret, queues: map[string]*queue.Queue{},
	}
	if resolved.Postgres != "" {
		if err := store.CheckURL(resolved.Postgres); err != nil {
			return fmt.Errorf("postgres: %w", err)
		}
	}
	return nil
}

func appOf(ctx caddy.Context) (*app, error) {
	module, err := ctx.App(appName)
	if err != nil {
		return nil, err
	}
	return module.(*app), nil
}

// needed is true for a console too, if the configuration names a store for it. Other instances may be filling that.
func (a *app) needed() bool {
	return len(a.queues)+len(a.dedupes)+len(a.sharedLimits) > 0 || a.hasConsole && a.SQLite+a.Postgres != ""
}

func (a *app) Start() error {
	defer a.endStartUp()
	for server := range a.servers { // only now are all their routes set up
		warnOfBypasses(server.Routes)
	}
	if !a.needed() {
		return nil
	}
	err := a.join()
	if !errors.Is(err, store.ErrNoSpace) {
		return err
	}
	a.joining.Go(func() { a.keepJoining(err) }) // The other sites need no disk.
	return nil
}

func (a *app) join() error {
	e, err := joinEngine(&a.config)
	a.engine.Store(e)
	return err
}

func (a *app) keepJoining(err error) {
	logger := caddy.Log().Named(appName)
	throttled := (&observe.Throttle{Interval: time.Minute, Burst: 1}).Wrap(logger)
	for err != nil {
		throttled.Error("the store cannot be opened yet; its requests get 503", zap.Error(err))
		select {
		case <-a.left:
			return
		case <-time.After(time.Second):
		}
		err = a.join()
	}
	logger.Info("the store works again")
}

// Stop leaves all to Cleanup, which comes after requests have drained, and also after a start that failed.
func (a *app) Stop() error { return nil }

func (a *app) Cleanup() error {
	a.listed.Release()
	if a.endStartUp != nil {
		a.endStartUp()
		close(a.left)
		a.joining.Wait()
	}
	if caddy.Exiting() {
		var limits sync.WaitGroup
		for _, giveBack := range a.sharedLimits {
			limits.Go(giveBack)
		}
		limits.Wait()
	}
	if e := a.engine.Load(); e != nil {
		e.leave(&a.config)
	}
	if caddy.Exiting() {
		awaitEngines()
	}
	return nil
}

var errClosed = errors.New("the store is not open")

// retain keeps the store open for a request, which may outlive its configuration. The caller releases it.
func (a *app) retain(ctx context.Context) (*engine, error) {
	select {
	case <-a.started:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	e := a.engine.Load()
	if e == nil || !e.retain() {
		return nil, errClosed
	}
	return e, nil
}

// visit is retain for an operator. It opens a store that no handler needs any more, since deliveries
// may be left in it, but it creates no file: without one the error is [operate.ErrNoStore].
func (a *app) visit(ctx context.Context) (*engine, error) {
	if a.needed() {
		return a.retain(ctx)
	}
	if path := a.config.location.Path; path != "" {
		if _, err := os.Stat(path); err != nil {
			return nil, operate.ErrNoStore
		}
	}
	return retainEngine(a.config.location)
}

var (
	_ caddy.App          = (*app)(nil)
	_ caddy.Provisioner  = (*app)(nil)
	_ caddy.CleanerUpper = (*app)(nil)
)
