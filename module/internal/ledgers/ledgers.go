// Package ledgers lets the transport reach the store without importing it, so that the lean build can leave the store out.
package ledgers

import (
	"errors"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
)

// OpenFunc returns the ledger of a limit in a configuration's retry_store. Limits count together if their identity is the same.
// Two ledgers with the same location stand for each other, also across a reload.
type OpenFunc func(ctx caddy.Context, identity ...string) (_ fleet.Ledger, location string, _ error)

var opener OpenFunc

// Register is called once, at start-up, by the package that has the store.
func Register(o OpenFunc) { opener = o }

// Open calls the registered [OpenFunc].
func Open(ctx caddy.Context, identity ...string) (_ fleet.Ledger, location string, _ error) {
	if opener == nil {
		return nil, "", errors.New("it needs retry_store, which the lean build leaves out; use the full build")
	}
	return opener(ctx, identity...)
}
