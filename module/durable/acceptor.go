package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// acceptor is the side of a queue that clients see.
type acceptor struct {
	app    *app
	queue  *queue.Queue
	values *settings.QueueValues
	counts *queueCounts

	verifier *webhook.Verifier // nil without verify
	to       *destination
	notices  *destination // nil without notify

	orderBy, uniqueBy, groupBy *message.Template
	labels                     message.Labeller
	throttled                  *zap.Logger // for what anybody can cause
}

func (a *acceptor) accept(w http.ResponseWriter, r *http.Request) error {
	body := message.NewBuffer()
	hideJSON := message.ExposeJSON(r, body)
	releaseBody := sync.OnceFunc(func() {
		hideJSON()
		body.Release()
	})
	defer releaseBody()
	stored, refused := a.prepare(r, body)
	switch {
	case refused != nil:
		if refused.Status == http.StatusServiceUnavailable {
			a.counts.Refused.Add(1)
		}
		return refused.Write(w, r)
	case a.verifier != nil && a.verifier.IsHandshake(jsonIn(stored)):
		return a.handshake(w, r, stored)
	}
	keys, err := a.keys(r, stored)
	if err != nil {
		return a.refuse(w, r, keys.Group, err)
	}
	e, err := a.app.retain(r.Context())
	if err != nil {
		return a.refuse(w, r, keys.Group, err)
	}
	defer e.release()
	wait := waitFor(r.Header, a.values.Wait)
	keys.Revive = wait == 0 // A sender that waits is told of the death.
	delivery, repeat, err := e.queues.Accept(r.Context(), a.queue, stored, keys)
	releaseBody()
	if err != nil {
		return a.refuse(w, r, keys.Group, err)
	}
	noteMayRun(r) // That holds whatever its client is answered, since an operator can redeliver even a dead request.
	if !repeat {
		a.counts.Accepted.Add(1)
	}

	if wait > 0 {
		delivery = await(r, e, delivery, wait)
	}
	if wait == 0 || !delivery.State.Ended() {
		return a.acknowledge(w, r, delivery)
	}
	response, err := e.queues.Response(delivery)
	switch {
	case response != nil:
		if repeat {
			message.DropCookies(response)
		}
		w.Header().Set(queue.IDHeader, delivery.ID)
		return message.Replay(w, r, response)
	case delivery.State != queue.Dead:
		return a.acknowledge(w, r, delivery)
	}
	w.Header().Set(queue.IDHeader, delivery.ID)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return storeUnavailable.Write(w, r)
	}
	return diedUnanswered.Write(w, r)
}

// prepare reads a request into the form in which it is stored, or gives the answer for one that could not be delivered.
func (a *acceptor) prepare(r *http.Request, body *replay.Buffer) (*queue.Request, *outcome.Refusal) {
	proof, refused := a.read(r, body)
	if refused != nil {
		return nil, refused
	}
	stored := message.ToStored(r, body)
	stored.Proof, stored.Placeholders = proof, a.to.capture(r)
	a.to.dropSecrets(stored.Header)
	refused = a.to.check(stored.Placeholders)
	if a.notices != nil && refused == nil {
		stored.NoticePlaceholders = a.notices.capture(r)
		if a.notices.hasAddress(stored.NoticePlaceholders) {
			refused = a.notices.check(stored.NoticePlaceholders)
		}
	}
	return stored, refused
}

// handshake lets the application answer a sender that is testing its address. Nothing is stored.
func (a *acceptor) handshake(w http.ResponseWriter, r *http.Request, stored *queue.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), a.values.AttemptTimeout)
	defer cancel()
	stored.Header = r.Header
	stored.Stamp(&queue.Delivery{ID: rand.Text(), Attempts: 1, AcceptedAt: time.Now()})
	return a.to.serve(w, r.WithContext(ctx), stored)
}

// await returns early when Caddy is stopping, so that the client still learns its delivery's id.
func await(r *http.Request, e *engine, delivery *queue.Delivery, wait time.Duration) *queue.Delivery {
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	defer context.AfterFunc(lifecycle.Stopping(), cancel)()
	return e.queues.Await(ctx, delivery)
}

func (a *acceptor) refuse(w http.ResponseWriter, r *http.Request, group string, cause error) error {
	if errors.Is(cause, queue.ErrMismatch) {
		return keyReused.Write(w, r)
	}
	a.counts.Refused.Add(1)
	if errors.Is(cause, queue.ErrFull) {
		full := queueFull
		full.By = a.queue.Name
		return full.Write(w, r)
	}
	if errors.Is(cause, queue.ErrGroupFull) {
		full := groupFull
		full.By = store.Hash(a.queue.Name, group)
		return full.Write(w, r)
	}
	if errors.Is(cause, store.ErrMaybeWritten) {
		noteMayRun(r)
	}
	return storeUnavailable.Write(w, r)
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
