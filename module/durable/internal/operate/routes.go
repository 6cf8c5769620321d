package operate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

// Route answers one request of the admin API with a value for JSON.
type Route func(*queue.Engine, *http.Request) (any, error)

// Routes has them by their patterns.
var Routes = map[string]Route{
	"GET " + QueuesPath:                                        listQueues,
	"GET " + QueuesPath + "/{name}/deliveries":                 known(listDeliveries),
	"GET " + QueuesPath + "/{name}/deliveries/{id}":            known(onDelivery((*queue.Engine).Get)),
	"POST " + QueuesPath + "/{name}/deliveries/{id}/redeliver": known(onDelivery((*queue.Engine).Redeliver)),
	"POST " + QueuesPath + "/{name}/deliveries/{id}/cancel":    known(onDelivery((*queue.Engine).Cancel)),
	"GET " + QueuesPath + "/{name}/groups":                     known(listGroups),
	"POST " + QueuesPath + "/{name}/redeliver":                 known(redeliverDead),
	"POST " + QueuesPath + "/{name}/pause":                     setPaused(true),
	"POST " + QueuesPath + "/{name}/resume":                    setPaused(false),
}

func listQueues(e *queue.Engine, _ *http.Request) (any, error) {
	summaries, err := e.Summaries()
	all := []Queue{}
	for _, s := range summaries {
		all = append(all, QueueOf(s))
	}
	return all, err
}

func find(e *queue.Engine, name string) (Queue, error) {
	summaries, err := e.Summaries()
	if err != nil {
		return Queue{}, err
	}
	names := []string{}
	for _, s := range summaries {
		names = append(names, s.Name)
		if s.Name == name {
			return QueueOf(s), nil
		}
	}
	return Queue{}, caddy.APIError{
		HTTPStatus: http.StatusNotFound,
		Err:        fmt.Errorf("there is no queue %q; there are: %s", name, cmp.Or(strings.Join(names, ", "), "none")),
	}
}

// known refuses a name that no queue has, so that a typing error does not pass for success.
func known(route Route) Route {
	return func(e *queue.Engine, r *http.Request) (any, error) {
		if _, err := find(e, r.PathValue("name")); err != nil {
			return nil, err
		}
		return route(e, r)
	}
}

func listDeliveries(e *queue.Engine, r *http.Request) (any, error) {
	states := queue.States
	if state := queue.State(strings.ToLower(r.FormValue("state"))); slices.Contains(states, state) {
		states = []queue.State{state}
	} else if state != "" {
		return nil, badRequest("state: %q is not accepted; want pending, delivering, delivered, dead or canceled", string(state))
	}
	after, err := cursorIn(r)
	if err != nil {
		return nil, err
	}
	found, next, err := e.List(r.PathValue("name"), states, after)
	page := Page{[]Status{}, next}
	for _, d := range found {
		page.Deliveries = append(page.Deliveries, StatusOf(d))
	}
	return page, err
}

func cursorIn(r *http.Request) (int64, error) {
	after, err := strconv.ParseInt(cmp.Or(r.FormValue("after"), "0"), 10, 64)
	if err != nil {
		return 0, badRequest("after: %q is not accepted; want the next of the last page", r.FormValue("after"))
	}
	return max(0, after), nil
}

func badRequest(format, value string) error {
	return caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: fmt.Errorf(format, value)}
}

func onDelivery(do func(e *queue.Engine, name, id string) (*queue.Delivery, error)) Route {
	return func(e *queue.Engine, r *http.Request) (any, error) {
		d, err := do(e, r.PathValue("name"), r.PathValue("id"))
		switch {
		case errors.Is(err, queue.ErrNotFound):
			return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: err}
		case errors.Is(err, queue.ErrInFlight), errors.Is(err, queue.ErrDelivered), errors.Is(err, queue.ErrDropped):
			return nil, caddy.APIError{HTTPStatus: http.StatusConflict, Err: err}
		case err != nil:
			return nil, err
		}
		return Detail{StatusOf(d), append([]queue.Attempt{}, d.History...)}, nil
	}
}

func redeliverDead(e *queue.Engine, r *http.Request) (any, error) {
	if r.URL.Query().Has("group") { // It must not pass for a filter.
		return nil, badRequest("group: %q is not accepted; this redelivers the dead of all groups", r.FormValue("group"))
	}
	n, err := e.RedeliverDead(r.Context(), r.PathValue("name"))
	if err != nil {
		err = fmt.Errorf("%d were redelivered, and the rest are still dead: %w", n, err)
	}
	return Redelivered{n}, err
}

func setPaused(paused bool) Route {
	return func(e *queue.Engine, r *http.Request) (any, error) {
		q, err := find(e, r.PathValue("name"))
		if err != nil {
			return nil, err
		}
		query, err := url.ParseQuery(r.URL.RawQuery)
		switch {
		case err == nil && len(query) == 1 && len(query["group"]) == 1:
			return setGroupPaused(e, q.Name, query.Get("group"), paused)
		case r.URL.RawQuery != "": // A mistake in it must not stop the whole queue.
			return nil, badRequest("the query %q is not accepted; want none, or one group", r.URL.RawQuery)
		}
		q.Paused = paused
		return q, e.SetPaused(q.Name, paused)
	}
}
