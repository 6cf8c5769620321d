package durable

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// poster is send_to. Its receivers are strangers, so they get only the headers that are listed.
type poster struct {
	url     *message.CapturedTemplate
	headers []string
	client  *webhook.Client
}

func newPoster(v *settings.QueueValues, logger *zap.Logger) (*poster, error) {
	p := &poster{
		url:     message.NewCapturedTemplate("send_to", v.To.URL, logger),
		headers: slices.Concat([]string{"Content-Type", "Content-Encoding"}, queue.StampHeaders, v.To.Headers),
		client:  webhook.NewClient(v.To.Allow, int(v.Concurrency), v.AttemptTimeout),
	}
	if text, fixed := p.url.Fixed(); fixed {
		if _, err := webhook.ParseURL(text); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// errNoAddress is for a request that was stored under another configuration.
var errNoAddress = errors.New("send_to gives no URL for this request")

// post answers r with what its receiver has said. signed says that r has our headers of Standard Webhooks.
func (p *poster) post(w http.ResponseWriter, r *http.Request, captured map[string]string, signed bool) error {
	to, err := webhook.ParseURL(p.url.Fill(r, captured))
	if err != nil {
		return caddyhttp.Error(http.StatusBadGateway, errNoAddress)
	}
	header, passed := http.Header{"User-Agent": {"caddy-retry"}, "Idempotency-Key": {r.Header.Get(queue.IDHeader)}}, p.headers
	if signed {
		passed = slices.Concat(passed, webhook.StandardHeaders())
	}
	for _, name := range passed {
		if values := r.Header[name]; values != nil {
			header[name] = values
		}
	}
	response, err := p.client.Post(r.Context(), to, header, r.Body, r.ContentLength)
	if err != nil {
		return caddyhttp.Error(http.StatusBadGateway, err)
	}
	defer response.Body.Close()
	response.Header.Del("Connection")
	response.Header.Del("Keep-Alive")
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	_, err = io.Copy(w, response.Body)
	return err
}
