package durable

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// newVerifier is nil for a queue without verify.
func newVerifier(v *settings.VerifyValues) (_ *webhook.Verifier, err error) {
	if v == nil {
		return nil, nil
	}
	secrets := make([]string, len(v.Secrets))
	for i, text := range v.Secrets {
		if secrets[i], err = message.FixedSecret(text); err != nil {
			return nil, fmt.Errorf("secret %d: %w", i+1, err)
		}
	}
	return webhook.NewVerifier(v.Sender, v.Tolerance, secrets...)
}

// read takes a request's body and, if the queue verifies, its proof. If it cannot, it gives the answer for that.
func (a *acceptor) read(r *http.Request, body *replay.Buffer) (*webhook.Proof, *outcome.Refusal) {
	arrived := time.Now()
	if a.verifier != nil {
		if err := a.verifier.CheckHeader(r.Header, arrived); err != nil {
			return nil, a.unverified(err)
		}
	}
	if refused := message.ReadBody(r, body, a.values.MaxBody); refused != nil || a.verifier == nil {
		return nil, refused
	}
	proof, err := a.verifier.Verify(r.Header, body, arrived)
	switch {
	case errors.Is(err, webhook.ErrWrong):
		return nil, a.unverified(err)
	case err != nil:
		return nil, &storeUnavailable
	}
	return proof, nil
}

func (a *acceptor) unverified(cause error) *outcome.Refusal {
	a.counts.Unverified.Add(1)
	a.throttled.Warn("request is not verified", zap.String("sender", a.verifier.Name), zap.Error(cause))
	return &outcome.Refusal{Status: http.StatusUnauthorized, Type: "invalid_signature", Message: "Nothing was stored, since " + cause.Error() + "."}
}
