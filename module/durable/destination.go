package durable

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
)

// destination signs a queue's attempts, and gives them to its routes or sends them to its URL.
type destination struct {
	routes caddyhttp.Handler // nil with send_to
	poster *poster           // nil without it

	verifier *webhook.Verifier // nil without verify
	secrets  []*message.CapturedTemplate
	// secretHeaders are the request's headers that hold a secret of the queue or of its notices.
	secretHeaders []string
}

var errNoRoute = errors.New("no directive in deliver answered the request")

func newDestination(ctx caddy.Context, v *settings.QueueValues, verifier *webhook.Verifier, logger *zap.Logger) (d *destination, err error) {
	d = &destination{verifier: verifier, secretHeaders: v.SecretHeaders()}
	for _, text := range v.To.Secrets {
		d.secrets = append(d.secrets, message.NewCapturedTemplate("sign", text, logger))
	}
	if err := d.checkFixedSecrets(); err != nil {
		return nil, fmt.Errorf("sign: %w", err)
	}
	if v.To.URL != "" {
		if d.poster, err = newPoster(v, logger); err != nil {
			return nil, fmt.Errorf("send_to: %w", err)
		}
		return d, nil
	}
	d.routes, err = subroute.Provision(ctx, v.To.Routes.RawMessage, func(http.ResponseWriter, *http.Request) error {
		return caddyhttp.Error(http.StatusNotFound, errNoRoute) // Caddy's usual empty 200 would count as delivered.
	})
	if err != nil {
		return nil, fmt.Errorf("deliver: %w", err)
	}
	return d, nil
}

// checkFixedSecrets finds at the load what would have every request refused.
func (d *destination) checkFixedSecrets() error {
	var secrets []string
	for _, template := range d.secrets {
		secret, fixed := template.Fixed()
		if !fixed {
			secret = "whsec_AAAA" // A request may bring a good one.
		}
		secrets = append(secrets, secret)
	}
	_, err := signingKeys(secrets)
	return err
}

// keys returns those of sign for a request.
func (d *destination) keys(r *http.Request, captured map[string]string) ([][]byte, error) {
	secrets := make([]string, len(d.secrets))
	for i, template := range d.secrets {
		secrets[i] = template.Fill(r, captured)
	}
	return signingKeys(secrets)
}

// signingKeys leaves out the secrets that are empty. With an error, it still returns the keys of those that are good.
func signingKeys(secrets []string) (keys [][]byte, err error) {
	for i, secret := range secrets {
		if key, bad := webhook.StandardKey(secret); bad == nil {
			keys = append(keys, key)
		} else if secret != "" {
			err = fmt.Errorf("secret %d: %w", i+1, bad)
		}
	}
	if err == nil && len(keys) == 0 && len(secrets) > 0 {
		err = errors.New("all the secrets are empty")
	}
	return keys, err
}

// capture returns what the attempts will need of a request's placeholders.
func (d *destination) capture(r *http.Request) map[string]string {
	if d.poster == nil && d.secrets == nil {
		return nil
	}
	captured := map[string]string{}
	for _, secret := range d.secrets {
		secret.Capture(r, captured)
	}
	if d.poster != nil {
		d.poster.url.Capture(r, captured)
	}
	return captured
}

// url is empty for a destination that has routes.
func (d *destination) url(captured map[string]string) string {
	if d.poster == nil {
		return ""
	}
	return d.poster.url.Fill(nil, captured)
}

// hasAddress is false if a request has left the URL empty. For its notices, that means that it wants none.
func (d *destination) hasAddress(captured map[string]string) bool {
	return d.poster == nil || d.url(captured) != ""
}

// check says why a request with these values could never be sent.
func (d *destination) check(captured map[string]string) *outcome.Refusal {
	if d.poster != nil {
		if _, err := webhook.ParseURL(d.url(captured)); err != nil {
			return &noURL
		}
	}
	if _, err := d.keys(nil, captured); err != nil {
		return &noSigningSecret
	}
	return nil
}

func (d *destination) dropSecrets(header http.Header) {
	for _, name := range d.secretHeaders {
		header.Del(name)
	}
}

// serve sends r, which has been made from a stored request, or would be stored as that.
func (d *destination) serve(w http.ResponseWriter, r *http.Request, stored *queue.Request) error {
	signed, err := d.sign(r, stored)
	if err != nil {
		return err
	}
	d.dropSecrets(r.Header)
	if d.poster != nil {
		return d.poster.post(w, r, stored.Placeholders, signed)
	}
	return d.routes.ServeHTTP(w, r)
}

// sign reports whether it has set the headers of Standard Webhooks. It does not for a request that has not passed the
// queue's verify, or that has no secret because it was stored before sign was set.
func (d *destination) sign(r *http.Request, stored *queue.Request) (signed bool, err error) {
	if d.verifier != nil {
		if err := d.verifier.SignAfresh(r.Header, stored.Content, stored.Proof, time.Now()); err != nil || stored.Proof == nil {
			return false, err
		}
	}
	keys, _ := d.keys(r, stored.Placeholders)
	if len(keys) == 0 {
		return false, nil
	}
	return true, webhook.SignStandard(r.Header, r.Header.Get(queue.IDHeader), stored.Content, time.Now(), keys)
}

// passThrough is for a request that only reads. Nothing vouches for it, so it is not signed.
func (d *destination) passThrough(w http.ResponseWriter, r *http.Request) error {
	if d.poster != nil {
		w.Header().Set("Allow", "POST, PUT, PATCH, DELETE")
		return nothingToRead.Write(w, r)
	}
	defer message.ExposeJSON(r, nil)()
	d.dropSecrets(r.Header)
	return d.routes.ServeHTTP(w, r)
}

func (d *destination) close() {
	if d.poster != nil {
		d.poster.client.Close()
	}
}
