package operate

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

// Route answers one request of the admin API with a value for JSON.
type Route func(*Operator, *http.Request) (any, error)

// Routes has them by their patterns.
var Routes = map[string]Route{
	"GET " + QueuesPath:                                        func(o *Operator, _ *http.Request) (any, error) { return o.Queues() },
	"GET " + QueuesPath + "/{name}/deliveries":                 withQuery(listDeliveries),
	"GET " + QueuesPath + "/{name}/deliveries/{id}":            byID((*Operator).Delivery),
	"GET " + QueuesPath + "/{name}/deliveries/{id}/content":    byID(showContent),
	"POST " + QueuesPath + "/{name}/deliveries/{id}/redeliver": byID((*Operator).Redeliver),
	"POST " + QueuesPath + "/{name}/deliveries/{id}/cancel":    byID((*Operator).Cancel),
	"GET " + QueuesPath + "/{name}/groups":                     withQuery(listGroups),
	"POST " + QueuesPath + "/{name}/redeliver":                 apply(queue.Redeliver),
	"POST " + QueuesPath + "/{name}/cancel":                    apply(queue.Cancel),
	"POST " + QueuesPath + "/{name}/purge":                     apply(queue.Purge),
	"POST " + QueuesPath + "/{name}/pause":                     setPaused(true),
	"POST " + QueuesPath + "/{name}/resume":                    setPaused(false),

	"GET " + KeysPath:                         func(o *Operator, _ *http.Request) (any, error) { return o.KeyNames() },
	"GET " + KeysPath + "/{name}":             withQuery(listKeys),
	"DELETE PUT " + KeysPath + "/{name}/{id}": changeKey,
}

func withQuery(answer func(o *Operator, r *http.Request, q Query) (any, error)) Route {
	return func(o *Operator, r *http.Request) (any, error) {
		q, err := ParseQuery(r.URL.RawQuery)
		if err != nil {
			return nil, err
		}
		return answer(o, r, q)
	}
}

// byID refuses a dry run, which would be made for real.
func byID[T any](answer func(o *Operator, name, id string) (T, error)) Route {
	return func(o *Operator, r *http.Request) (any, error) {
		if r.URL.Query().Has("dry_run") {
			return nil, Mistake("dry_run: only the actions that take a filter have it")
		}
		return answer(o, r.PathValue("name"), r.PathValue("id"))
	}
}

func listDeliveries(o *Operator, r *http.Request, q Query) (any, error) {
	if _, paged := q["after"]; paged && slices.Equal(q["state"], []string{""}) { // The first release's retry-queue always sends both.
		delete(q, "state")
	}
	after, err := q.TakeCursor()
	if err != nil {
		return nil, err
	}
	f, err := q.Filter(o.Engine.Now())
	if err != nil {
		return nil, err
	}
	return o.Deliveries(r.Context(), r.PathValue("name"), f, queue.Cursor{After: after})
}

func showContent(o *Operator, name, id string) (Content, error) {
	const defaultMaxBody = 10 << 20
	return o.Content(name, id, defaultMaxBody)
}

func listGroups(o *Operator, r *http.Request, q Query) (any, error) {
	after, err := q.TakeCursor()
	if err != nil {
		return nil, err
	}
	for name := range q {
		return nil, Mistake("the parameter %q is not known; want after", name)
	}
	return o.Groups(r.PathValue("name"), after)
}

func apply(action queue.Action) Route {
	return withQuery(func(o *Operator, r *http.Request, q Query) (_ any, err error) {
		body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<10))
		if !slices.Contains([]string{"", "{}", "null"}, strings.TrimSpace(string(body))) { // It must not pass for a filter.
			return nil, Mistake("the request has a body; put the filter in the query")
		}
		dryRun, given := q.Take("dry_run")
		if given {
			if dryRun, err = parseWord("dry_run", dryRun, []string{"true", "false"}); err != nil {
				return nil, err
			}
		}
		f, err := q.Filter(o.Engine.Now())
		if err != nil {
			return nil, err
		}
		return o.Apply(r.Context(), action, r.PathValue("name"), f, dryRun == "true")
	})
}

func setPaused(paused bool) Route {
	return withQuery(func(o *Operator, r *http.Request, q Query) (any, error) {
		group, ofGroup := q.Take("group")
		switch {
		case len(q) > 0: // A mistake in it must not stop the whole queue.
			return nil, Mistake("the query %q is not accepted; want none, or one group", r.URL.RawQuery)
		case ofGroup:
			return o.SetGroupPaused(r.PathValue("name"), group, paused)
		}
		return o.SetPaused(r.PathValue("name"), paused)
	})
}

func listKeys(o *Operator, r *http.Request, q Query) (any, error) {
	return o.Keys(r.Context(), r.PathValue("name"), q)
}

func changeKey(o *Operator, r *http.Request) (any, error) {
	if r.Method == http.MethodDelete {
		return byID((*Operator).Free)(o, r)
	}
	return byID(func(o *Operator, name, id string) (Settled, error) {
		s, err := readSettlement(r)
		if err != nil {
			return Settled{}, err
		}
		return o.Settle(r.Context(), name, id, s)
	})(o, r)
}

func readSettlement(r *http.Request) (s Settlement, err error) {
	const escaped = 6 // JSON may take so many bytes for one.
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, (escaped+1)*MaxSettledBody))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&s)
	if err == nil && decoder.More() {
		err = errors.New("something follows the object")
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return s, refuse(http.StatusRequestEntityTooLarge, "body: it is larger than 1 MiB")
	} else if err != nil {
		return s, Mistake(`want an object such as {"status": 201, "headers": {"Location": "/charges/7"}, "body": "text"}: %w`, err)
	}
	return s, nil
}
