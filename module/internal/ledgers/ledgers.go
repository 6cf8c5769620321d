// Package ledgers lets the transport reach the store without importing it, so that the lean build can leave the store out.
package ledgers

import (
	"errors"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
)

// Link joins a limit to a configuration's retry_store.
type Link struct {
	Ledger fleet.Ledger
	// Two ledgers of a limit with the same Location stand for each other, also across a reload.
	Location string
	// BeforeExit has a function called when the process ends, while the store is still open.
	BeforeExit func(func())
}

// OpenFunc makes a link. Limits count together if their identity is the same.
type OpenFunc func(ctx caddy.Context, identity ...string) (Link, error)

var open OpenFunc

// Register is called once, at start-up, by the package that has the store.
func Register(f OpenFunc) { open = f }

// Open calls the registered [OpenFunc].
func Open(ctx caddy.Context, identity ...string) (Link, error) {
	if open == nil {
		return Link{}, errors.New("it needs retry_store, which the lean build leaves out; use the full build")
	}
	return open(ctx, identity...)
}
