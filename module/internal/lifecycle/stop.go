package lifecycle

import (
	"context"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// There is one for the whole process, because requests of earlier configurations may still be waiting.
var stopping, stop = context.WithCancel(context.Background())

// Stopping ends when Caddy is about to close the connections of requests that are still unanswered.
func Stopping() context.Context { return stopping }

// WatchForStop lets waiting requests go on for most of the grace_period. Without one, Caddy waits for them.
func WatchForStop(ancestors []caddy.Module) {
	for _, module := range ancestors {
		app, ok := module.(*caddyhttp.App)
		if !ok || app.GracePeriod <= 0 {
			continue
		}
		grace := time.Duration(app.GracePeriod)
		for _, server := range app.Servers {
			server.RegisterOnShutdown(func() {
				if caddy.Exiting() {
					time.AfterFunc(grace-min(grace/2, time.Second), stop)
				}
			})
		}
	}
}
