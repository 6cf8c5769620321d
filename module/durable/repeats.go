package durable

import (
	"net/http"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
)

// eventLabel has the id of a verified event.
const eventLabel = "event"

// keys relates a request to the others of its queue.
func (a *acceptor) keys(r *http.Request, stored *queue.Request) (keys queue.Keys, err error) {
	keys.Order, _ = a.orderBy.Fill(r)
	keys.Group, _ = a.groupBy.Fill(r)
	var event, hook string
	if a.verifier != nil {
		event, hook = a.verifier.Event(r.Header, jsonIn(stored))
	}
	keys.Labels = a.labels.Fill(r, store.Labels{}.With(eventLabel, event))
	switch _, target := message.Original(r); {
	case !a.values.UniqueByEvent:
		keys.Unique, keys.Fingerprint, err = a.uniqueKeys(r, stored)
	case event != "": // A sender may change an event's body between its tries, so that is not compared.
		keys.Unique, keys.Fingerprint.Exact = []string{store.Hash("event", event, hook, target.EscapedPath())}, "any"
	}
	keys.Unique = a.forReceiver(keys.Unique, a.to.url(stored.Placeholders), keys.Group)
	return keys, err
}

func jsonIn(stored *queue.Request) func(path string) string {
	return func(path string) string { return message.JSONValue(stored.Content, path) }
}

// uniqueKeys gives the value of unique_by as its caller's own, in each form under which it may be stored.
func (a *acceptor) uniqueKeys(r *http.Request, stored *queue.Request) (keys []string, f store.Fingerprint, err error) {
	unique, _ := a.uniqueBy.Fill(r)
	forms := []string{unique}
	if strings.EqualFold(a.values.UniqueBy, "{http.request.header.Idempotency-Key}") { // In any other value, quotes are data.
		forms = formsOf(unique)
	}
	if unique == "" || len(forms) == 0 {
		return nil, f, nil
	}
	caller, anonymous := scopeOf(r, defaultScope)
	if stored.Proof != nil { // Its signature says who has sent it, and covers none of those headers.
		caller, anonymous = "verified", false
	}
	for _, form := range forms {
		keys = append(keys, store.Hash(caller, form))
	}
	f, err = fingerprint(r, stored.Content, anonymous)
	return keys, f, err
}

// forReceiver makes the URL and the group a part of the keys, so that one event can go to two customers.
func (a *acceptor) forReceiver(keys []string, url, group string) []string {
	if len(keys) == 0 || url == "" && a.queue.Groups == nil {
		return keys
	}
	own := []string{store.Hash("to", url, group, keys[0])}
	if url != "" {
		return own
	}
	return append(own, keys...) // The first request may have come before group_by was set.
}
