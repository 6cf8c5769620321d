package transport

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
)

// Stream holds a successful event stream back until its first content, so that a failure before then
// can be retried. To turn it on declares such a failure safe to repeat, whatever the request's method.
// [policy.Config.Prelude] and the presets say which events are not content yet.
type Stream struct {
	On bool
	// FirstEventTimeout ends an attempt that has had its headers for this long, and no content. Default: none.
	FirstEventTimeout time.Duration
	// MaxHold is how long after its headers a stream is handed on, even without content. Default: 30s.
	MaxHold time.Duration
}

// covers leaves out an upload of unknown length that is still going on, whose rest may be waiting for the response.
func (s Stream) covers(req *http.Request, a *attempt.Attempt, upload *attempt.Upload) bool {
	return s.On && a.IsEventStream() && (req.ContentLength > 0 || upload.Arrived())
}

// await reports whether there is anything to decide: an event, which f then shows, or a failure, which a then is.
func (s Stream) await(a *attempt.Attempt, f *policy.Failure, c *Config) bool {
	found := a.AwaitContent(f.Request.Context(), s.FirstEventTimeout, cmp.Or(s.MaxHold, proxied.DefaultMaxHold), func(held io.Reader) bool {
		return c.Policies.AwaitContent(f, held, c.InspectLimit)
	})
	return found || a.Response == nil
}
