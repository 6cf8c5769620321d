package observe

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// Answered notes the header of the response to one attempt, which was sent at the given time. Waits for a
// load control or a backoff come before that time, and waits for the client's upload are taken off.
func (o *Observer) Answered(attempt *http.Request, sent time.Time, status int) {
	address := attempt.URL.Host
	if dial, ok := reverseproxy.GetDialInfo(attempt.Context()); ok {
		address = dial.Address
	}
	u, now := o.upstream(address), time.Now()
	u.lockout.add(now, status)
	if status >= http.StatusBadRequest { // Failures are often quick, and would make the recovery look slow.
		return
	}
	took := now.Sub(sent)
	if upload, ok := attempt.Body.(*replay.Reader); ok {
		took -= upload.Starved()
	}
	u.slowdown.add(now, took)
}
