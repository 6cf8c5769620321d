// Package operate is what an operator can see of the queues and keys, and do to them. The admin routes and the console
// both call its [Operator]. Only its [Content] holds a path, a header or a body.
package operate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/internal/queue"
)

// ErrNoStore says that there is no store to operate on.
var ErrNoStore = errors.New("no handler has ever stored anything here")

// Operator is one person's or program's access to a store, for one request.
// An error of its methods is a [caddy.APIError] if it is no fault of the store.
type Operator struct {
	Engine   *queue.Engine
	KeyStore *dedupe.Keys

	// These have what is configured on this instance, by name. The store may know other names.
	QueueViews  map[string]QueueView
	DedupeViews map[string]DedupeView
	// HasSecrets says that the store was opened with the configuration's secrets, if it has any.
	HasSecrets bool

	// Log gets an entry for each change, and knows who is making it.
	Log *zap.Logger
}

// QueueView is what a queue's configuration lets operators see.
type QueueView struct {
	Labels         []string // their names
	ShowContent    bool
	PrivateHeaders []string
}

// DedupeView is the same for a name of retry_dedupe, with what that has done on this instance.
type DedupeView struct {
	Labels                         []string
	FirstRuns, Replays, Mismatches int64
}

func refuse(status int, format string, values ...any) error {
	return caddy.APIError{HTTPStatus: status, Err: fmt.Errorf(format, values...)}
}

// Mistake is an error in what an operator has asked for.
func Mistake(format string, values ...any) error {
	return refuse(http.StatusBadRequest, format, values...)
}

// noSuch names what there is, so that a typing error is quickly found.
func noSuch(kind, name string, names []string) error {
	return refuse(http.StatusNotFound, "there is no %s %q; there are: %s", kind, name, cmp.Or(strings.Join(names, ", "), "none"))
}
