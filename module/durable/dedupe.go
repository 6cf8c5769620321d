package durable

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// dedupeHandler runs a request with an idempotency key at most once, and gives its repeats the same answer.
type dedupeHandler struct {
	settings.Dedupe

	app    *app
	values *settings.DedupeValues
	scope  []*message.Template
	labels message.Labeller
	counts *dedupeCounts
	logger *zap.Logger
}

func (*dedupeHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.retry_dedupe", New: func() caddy.Module { return new(dedupeHandler) }}
}

func (h *dedupeHandler) Provision(ctx caddy.Context) (err error) {
	if h.values, err = h.Compile(); err != nil {
		return err
	}
	if h.app, err = appOf(ctx); err != nil {
		return err
	}
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		h.app.servers[server] = true
	}
	name := h.values.Name
	h.app.dedupes[name] = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(h.app.dedupes[name], maps.Keys(h.Label)))))
	h.counts, h.logger = countsOfDedupe(name), ctx.Logger().With(zap.String("name", name))
	h.scope, h.labels = message.NewTemplates("scope", h.values.Scope, h.logger), message.NewLabeller(h.values.Labels, h.logger)
	return nil
}

func (h *dedupeHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if onlyReads(r.Method) {
		return next.ServeHTTP(w, r)
	}
	key, refused := h.keyOf(r)
	if refused != nil {
		return refused.Write(w, r)
	}
	if key == "" {
		return next.ServeHTTP(w, r)
	}
	body := message.NewBuffer()
	defer body.Release()
	if refused := message.ReadBody(r, body, h.values.MaxBody); refused != nil {
		return refused.Write(w, r)
	}
	hideJSON := message.ExposeJSON(r, body)
	request, err := h.identify(r, key, body)
	hideJSON()
	if err != nil {
		return storeUnavailable.Write(w, r)
	}
	e, err := h.app.retain(r.Context())
	if err != nil {
		return storeUnavailable.Write(w, r)
	}
	defer e.release()

	found, err := e.keys.Claim(r.Context(), request)
	switch {
	case err != nil:
		return storeUnavailable.Write(w, r)
	case found.Run != nil:
		return firstRun{h, found.Run, request.ID, body}.serve(w, r, next)
	case found.Mismatch:
		h.counts.Mismatches.Add(1)
		return keyReused.Write(w, r)
	case found.State == dedupe.Answered:
		h.counts.Replays.Add(1)
		found.Answer.Header = withValue(found.Answer.Header, "Idempotent-Replayed", "true")
		return message.Replay(w, r, found.Answer)
	}
	return conflict(w, r, found.State, request.ID)
}

func withValue(header http.Header, name, value string) http.Header {
	if header == nil {
		header = http.Header{}
	}
	header.Set(name, value)
	return header
}

// keyOf is empty for a request that has no key and needs none.
func (h *dedupeHandler) keyOf(r *http.Request) (key string, refused *outcome.Refusal) {
	refuse := func(kind, problem string) (string, *outcome.Refusal) {
		return "", &outcome.Refusal{Status: http.StatusBadRequest, Type: kind, Message: "The header " + h.values.Header + " " + problem + "."}
	}
	for i, value := range r.Header[h.values.Header] {
		value = unquote(value)
		if i > 0 && value != key {
			return refuse("idempotency_key_invalid", "is given twice, with different keys")
		}
		key = value
	}
	switch {
	case len(key) > 255:
		return refuse("idempotency_key_invalid", "is longer than 255 bytes")
	case key == "" && h.values.Require && (r.Method == http.MethodPost || r.Method == http.MethodPatch):
		return refuse("idempotency_key_missing", "is required")
	}
	return key, nil
}

func (h *dedupeHandler) identify(r *http.Request, key string, body replay.Content) (dedupe.Request, error) {
	v := h.values
	scope, vague := scopeOf(r, h.scope)
	sum, err := fingerprint(r, body, vague)
	return dedupe.Request{
		Name: v.Name, ID: store.Hash(v.Name, scope, key), Fingerprint: sum, Labels: h.labels.Fill(r, nil),
		TTL: v.TTL, KeepUnknown: v.KeepUnknown, MaxWait: v.MaxWait, RerunUnknown: v.UpstreamDedupes,
	}, err
}

// conflict answers a repeat for which there is no stored answer.
func conflict(w http.ResponseWriter, r *http.Request, state dedupe.State, id string) error {
	noteMayRun(r) // The first request with this key may have, so a fallback must not send this one elsewhere.
	answer := outcome.Refusal{Status: http.StatusConflict}
	switch state {
	case dedupe.Unknown:
		answer.Type, answer.Message = "outcome_unknown", "The outcome of the first request with this key is unknown, so it is not run again."
	case dedupe.TooLarge:
		answer.Type, answer.Message = "response_too_large", "The first request with this key was answered, but the answer was too large to store."
	default:
		answer.Type, answer.Message = "request_in_progress", "The first request with this key is still running. Try again."
		answer.RetryAfter = time.Second
	}
	if answer.RetryAfter == 0 {
		outcome.ForbidRetries(w.Header())
	}
	w.Header().Set("Retry-Key-Id", id)
	answer.Message += " The key's id is " + id + "."
	return answer.Write(w, r)
}

var (
	_ caddyhttp.MiddlewareHandler = (*dedupeHandler)(nil)
	_ caddy.Provisioner           = (*dedupeHandler)(nil)
)
