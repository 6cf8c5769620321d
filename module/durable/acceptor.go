package durable

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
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
	body := message.NewBuffer()
	releaseBody := sync.OnceFunc(body.Release)
	defer releaseBody()
	if refused := message.ReadBody(r, body, a.values.MaxBody); refused != nil {
		if refused.Status == http.StatusServiceUnavailable {
			a.counts.Refused.Add(1)
		}
		return refused.Write(w, r)
	}
	keys, err := a.keys(r, body)
	if err != nil {
		return a.refuse(w, r, err)
	}
	e, err := a.app.hold(r.Context())
	if err != nil {
		return a.refuse(w, r, err)
	}
	defer e.release()
	wait := waitFor(r.Header, a.values.Wait)
	keys.Revive = wait == 0 // A sender that waits is told of the death.
	delivery, repeat, err := e.queues.Accept(r.Context(), a.queue, message.ToStored(r, body), keys)
	releaseBody()
	if err != nil {
		return a.refuse(w, r, err)
	}
	noteMayRun(r) // That holds whatever its client is answered, since an operator can redeliver even a dead request.
	if !repeat {
		a.counts.Accepted.Add(1)
	}

	if wait > 0 {
		delivery = await(r, e, delivery, wait)
	}
	if wait == 0 || !delivery.State.Ended() {
		return accepted(w, r, delivery)
	}
	response, err := e.queues.Response(delivery)
	switch {
	case response != nil:
		if repeat {
			message.DropCookies(response)
		}
		w.Header().Set("Retry-Delivery-Id", delivery.ID)
		return message.Replay(w, r, response)
	case delivery.State != queue.Dead:
		return accepted(w, r, delivery)
	}
	w.Header().Set("Retry-Delivery-Id", delivery.ID)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return storeUnavailable.Write(w, r)
	}
	return diedUnanswered.Write(w, r)
}

// await returns early when Caddy is stopping, so that the client still learns its delivery's id.
func await(r *http.Request, e *engine, delivery *queue.Delivery, wait time.Duration) *queue.Delivery {
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	defer context.AfterFunc(lifecycle.Stopping(), cancel)()
	return e.queues.Await(ctx, delivery)
}

func (a *acceptor) refuse(w http.ResponseWriter, r *http.Request, cause error) error {
	if errors.Is(cause, queue.ErrMismatch) {
		return keyReused.Write(w, r)
	}
	a.counts.Refused.Add(1)
	if errors.Is(cause, queue.ErrFull) {
		full := queueFull
		full.By = a.queue.Name
		return full.Write(w, r)
	}
	if errors.Is(cause, store.ErrMaybeWritten) {
		noteMayRun(r)
	}
	return storeUnavailable.Write(w, r)
}

func (a *acceptor) keys(r *http.Request, body replay.Content) (keys queue.Keys, err error) {
	keys.Order, _ = a.orderBy.Fill(r)
	unique, _ := a.uniqueBy.Fill(r)
	forms := []string{unique}
	if strings.EqualFold(a.values.UniqueBy, "{http.request.header.Idempotency-Key}") { // In any other value, quotes are data.
		forms = formsOf(unique)
	}
	if unique == "" || len(forms) == 0 {
		return keys, nil
	}
	caller, anonymous := scopeOf(r, defaultScope)
	for _, form := range forms {
		keys.Unique = append(keys.Unique, store.Hash(caller, form))
	}
	keys.Fingerprint, err = fingerprint(r, body, anonymous)
	return keys, err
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
	w.Header().Set("Location", path+"?"+askStatus+"="+delivery.ID)
	return observe.WriteJSON(w, http.StatusAccepted, struct {
		ID    string      `json:"id"`
		State queue.State `json:"state"`
	}{delivery.ID, delivery.State})
}
