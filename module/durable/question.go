package durable

import (
	"errors"
	"net/http"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// The parameters with which a sender asks after a delivery.
const (
	askStatus   = "retry_delivery"
	askResponse = "retry_response"
)

// questionIn returns the empty parameter for a request that asks after no delivery.
func questionIn(r *http.Request) (parameter, id string) {
	_, target := message.Original(r) // a rewrite may have dropped the query
	query := target.Query()
	for _, parameter := range []string{askResponse, askStatus} {
		if query.Has(parameter) {
			return parameter, query.Get(parameter)
		}
	}
	return "", ""
}

func (a *acceptor) answer(w http.ResponseWriter, r *http.Request, parameter, id string) error {
	e, err := a.app.retain(r.Context())
	if err != nil {
		return storeUnavailable.Write(w, r)
	}
	defer e.release()
	var response *store.Response
	delivery, err := e.queues.Get(a.queue.Name, id)
	if err == nil && parameter == askResponse {
		if wait := waitFor(r.Header, 0); wait > 0 {
			delivery = await(r, e, delivery, wait)
		}
		response, err = e.queues.Response(delivery)
	}
	switch {
	case errors.Is(err, queue.ErrNotFound):
		return noSuchDelivery.Write(w, r)
	case errors.Is(err, store.ErrDamaged) && delivery != nil: // To try again would not help, so it is as if none had been kept.
		return writeReceipt(w, r, http.StatusAccepted, delivery)
	case err != nil:
		return storeUnavailable.Write(w, r)
	case response != nil:
		message.DropCookies(response) // a repeat is given the id too
		return message.Replay(w, r, response)
	case parameter == askResponse:
		return writeReceipt(w, r, http.StatusAccepted, delivery)
	}
	return observe.WriteJSON(w, http.StatusOK, operate.StatusOf(delivery))
}
