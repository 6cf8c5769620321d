package durable

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
)

var (
	storeUnavailable = outcome.Refusal{
		Status: http.StatusServiceUnavailable, Type: "store_unavailable", RetryAfter: 2 * time.Second,
		Message: "The proxy cannot use its store now. Try again.",
	}
	queueFull = outcome.Refusal{
		Status: http.StatusServiceUnavailable, Type: "queue_full", RetryAfter: 10 * time.Second,
		Message: "Too many requests are waiting for delivery. Try again.",
	}
	groupFull = outcome.Refusal{
		Status: http.StatusServiceUnavailable, Type: "queue_full", RetryAfter: 10 * time.Second,
		Message: "Too many requests of this group are waiting for delivery. Try again.",
	}
	noURL = outcome.Refusal{
		Status: http.StatusBadRequest, Type: "invalid_url",
		Message: "The address for send_to is no URL that starts with http:// or https://. Nothing was stored.",
	}
	noSigningSecret = outcome.Refusal{
		Status: http.StatusBadRequest, Type: "invalid_secret",
		Message: "A secret for sign is not whsec_ and then base64, or there is none. Nothing was stored.",
	}
	nothingToRead = outcome.Refusal{
		Status: http.StatusMethodNotAllowed, Type: "method_not_allowed",
		Message: "This queue only sends requests on. A GET can ask after one, with retry_delivery or retry_response in its query.",
	}
	keyReused = outcome.Refusal{
		Status: http.StatusUnprocessableEntity, Type: "idempotency_key_reused",
		Message: "This key was first used for a different request. Use a new key for a new request.",
	}
	notAQuestion = outcome.Refusal{
		Status: http.StatusMethodNotAllowed, Type: "method_not_allowed",
		Message: "retry_delivery and retry_response in a query ask after a delivery, and only with GET or HEAD. Nothing was stored.",
	}
	noSuchDelivery = outcome.Refusal{Status: http.StatusNotFound, Type: "unknown_delivery", Message: "No delivery has this id, or it has expired."}
	diedUnanswered = outcome.Refusal{
		Status: http.StatusBadGateway, Type: "delivery_dead",
		Message: "The delivery was given up without an answer from the upstream. It is kept for an operator.",
	}
)

// noteMayRun tells the handlers around this one that r may be carried out, though no proxy inside them has sent it.
func noteMayRun(r *http.Request) { outcome.From(r.Context()).Record(outcome.Evidence{}) }

func onlyReads(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}
