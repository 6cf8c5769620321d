package durable

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// acceptor is the side of a queue that clients see.
type acceptor struct {
	app    *app
	queue  *queue.Queue
	values *settings.QueueValues
	counts *queueCounts

	orderBy, uniqueBy *message.Template
}

func (a *acceptor) accept(w http.ResponseWriter, r *http.Request) error {
	body, refused := message.ReadBody(r, a.values.MaxBody)
	if refused != nil {
		return refused.Write(w, r)
	}
	e, err := a.app.hold(r.Context())
	if err != nil {
		return a.refuse(w, r, err)
	}
	defer e.release()
	delivery, repeat, err := e.queues.Accept(a.queue, message.ToStored(r, body), a.keys(r, body))
	if err != nil {
		return a.refuse(w, r, err)
	}
	noteMayRun(r) // That holds whatever its client is answered, since an operator can redeliver even a dead request.
	if !repeat {
		a.counts.Accepted.Add(1)
	}

	if wait := waitFor(r.Header, a.values.Wait); wait > 0 {
		ctx, cancel := context.WithTimeout(r.Context(), wait)
		defer cancel()
		delivery = e.queues.Await(ctx, delivery)
		if delivery.State.Ended() {
			response, err := e.queues.Response(delivery)
			if response != nil {
				if repeat {
					message.DropCookies(response)
				}
				w.Header().Set("Retry-Delivery-Id", delivery.ID)
				return message.Replay(w, r, response)
			}
			if err == nil && delivery.State == queue.Dead {
				w.Header().Set("Retry-Delivery-Id", delivery.ID)
				return diedUnanswered.Write(w, r)
			}
		}
	}
	return accepted(w, r, delivery)
}

func (a *acceptor) refuse(w http.ResponseWriter, r *http.Request, cause error) error {
	if errors.Is(cause, queue.ErrMismatch) {
		return keyReused.Write(w, r)
	}
	a.counts.Refused.Add(1)
	if errors.Is(cause, queue.ErrFull) {
		return queueFull.Write(w, r)
	}
	if errors.Is(cause, store.ErrMaybeWritten) {
		noteMayRun(r)
	}
	return storeUnavailable.Write(w, r)
}

func (a *acceptor) keys(r *http.Request, body []byte) queue.Keys {
	var keys queue.Keys
	keys.Order, _ = a.orderBy.Fill(r)
	if unique, _ := a.uniqueBy.Fill(r); unique != "" {
		caller, anonymous := scopeOf(r, defaultScope)
		keys.Unique = store.Hash(caller, unique)
		keys.Fingerprint = fingerprint(r, body, anonymous)
	}
	return keys
}

// waitFor reads the client's preferences (RFC 7240), which beat the configuration.
func waitFor(header http.Header, wait time.Duration) time.Duration {
	async, stated := false, false
	for preference := range strings.SplitSeq(strings.Join(header.Values("Prefer"), ","), ",") {
		preference, _, _ = strings.Cut(strings.ToLower(preference), ";")
		name, value, _ := strings.Cut(preference, "=")
		seconds, err := strconv.ParseUint(strings.Trim(value, `" `), 10, 32)
		name = strings.TrimSpace(name)
		switch {
		case name == "respond-async":
			async = true
		case name == "wait" && !stated && !errors.Is(err, strconv.ErrSyntax):
			wait, stated = time.Duration(min(seconds, 60))*time.Second, true
		}
	}
	if async && !stated { // together they mean "after that long"
		return 0
	}
	return wait
}

func accepted(w http.ResponseWriter, r *http.Request, delivery *queue.Delivery) error {
	_, target := message.Original(r)
	path := target.EscapedPath()
	if strings.HasPrefix(path, "//") { // which would name a host
		path = "/." + path
	}
	w.Header().Set("Location", path+"?retry_delivery="+delivery.ID)
	return observe.WriteJSON(w, http.StatusAccepted, struct {
		ID    string      `json:"id"`
		State queue.State `json:"state"`
	}{delivery.ID, delivery.State})
}

// answerQuestion serves a request that asks after a delivery.
func (a *acceptor) answerQuestion(w http.ResponseWriter, r *http.Request) (asked bool, err error) {
	_, target := message.Original(r) // a rewrite may have dropped the query
	query, parameter := target.Query(), "retry_delivery"
	if query.Has("retry_response") {
		parameter = "retry_response"
	}
	if !query.Has(parameter) || r.Method == http.MethodOptions {
		return false, nil
	}
	e, err := a.app.hold(r.Context())
	if err != nil {
		return true, storeUnavailable.Write(w, r)
	}
	defer e.release()
	var response *store.Response
	delivery, err := e.queues.Get(a.queue.Name, query.Get(parameter))
	if err == nil && parameter == "retry_response" {
		response, err = e.queues.Response(delivery)
	}
	switch {
	case errors.Is(err, queue.ErrNotFound):
		return true, noSuchDelivery.Write(w, r)
	case err != nil:
		return true, storeUnavailable.Write(w, r)
	case response != nil:
		message.DropCookies(response) // a repeat is given the id too
		return true, message.Replay(w, r, response)
	case parameter == "retry_response":
		return true, accepted(w, r, delivery)
	}
	return true, observe.WriteJSON(w, http.StatusOK, operate.StatusOf(delivery))
}
