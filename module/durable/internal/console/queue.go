package console

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
)

type queuePage struct {
	operate.Queue
	// Here is the page's own query, without its cursor.
	Here     url.Values
	Form     filterForm
	Filtered bool

	HasGroups bool
	Groups    groupTable // those in trouble, or the one that the filter names

	Found operate.Page
	Paged bool // It is not the first page.
}

// tile is the count of one state.
type tile struct {
	State queue.State
	Count int64
}

// Tiles has one for each state.
func (p queuePage) Tiles() []tile {
	return []tile{{queue.Pending, p.Pending}, {queue.Delivering, p.Delivering}, {queue.Delivered, p.Delivered}, {queue.Dead, p.Dead}, {queue.Canceled, p.Canceled}}
}

// groupTable is some groups of a queue, with a button for each.
type groupTable struct {
	Queue    string
	Here     url.Values
	ReadOnly bool
	operate.GroupPage
}

func (v *pageVisit) showQueue(name string) error {
	s := pageSubject{queue: name}
	if _, submitted := v.query.Take("find"); submitted {
		return v.redirect(s.with(filterIn(v.query)))
	}
	if id, submitted := v.query.Take("open"); submitted {
		return v.redirect(pageSubject{queue: name, id: strings.ToUpper(strings.TrimSpace(id))}.with(nil))
	}
	if action, asks := v.query.Take("confirm"); asks {
		return v.showConfirmation(s, queue.Action(action))
	}
	after, err := v.query.TakeCursor()
	if err != nil {
		return err
	}
	if slices.Equal(v.query["view"], []string{"groups"}) {
		return v.showGroups(s, after)
	}
	return v.showDeliveries(s, after)
}

func (v *pageVisit) showDeliveries(s pageSubject, after int64) (err error) {
	filter := url.Values(v.query)
	p := queuePage{
		Here: s.with(filter), Form: formOf(filter, v.operator.QueueViews[s.queue].Labels), Filtered: len(filter) > 0,
		HasGroups: !v.operator.IgnoresGroups(s.queue), Paged: after > 0,
	}
	if p.Queue, err = v.operator.Queue(s.queue); err != nil {
		return err
	}
	p.Groups = groupTable{Queue: s.queue, Here: p.Here, ReadOnly: v.frame.ReadOnly}
	if p.HasGroups {
		p.Groups.GroupPage, err = v.groupsToShow(s.queue, filter)
	}
	f, mistake := v.query.Filter(v.operator.Engine.Now())
	if err == nil && mistake == nil {
		p.Found, err = v.operator.Deliveries(v.r.Context(), s.queue, f, queue.Cursor{NewestFirst: true, After: after})
	}
	status := http.StatusOK
	if err != nil {
		return err
	} else if mistake != nil { // The form comes again with what was typed.
		status, v.frame.Error = explain(mistake)
	}
	return render(v, status, "queue", "Queue "+s.queue, p)
}

// groupsToShow leaves out those that have no trouble. Under a filter that names no group it shows none, so that what was found comes first.
func (v *pageVisit) groupsToShow(name string, filter url.Values) (operate.GroupPage, error) {
	const most = 5
	if filter.Has("group") {
		g, err := v.operator.Group(name, filter.Get("group"))
		return operate.GroupPage{Groups: []operate.Group{g}}, err
	}
	if len(filter) > 0 {
		return operate.GroupPage{}, nil
	}
	page, err := v.operator.Groups(name, 0)
	troubled := slices.DeleteFunc(page.Groups, func(g operate.Group) bool {
		return !g.Paused && g.FailingSince == nil && g.HeldUntil == nil && g.Dead == 0
	})
	return operate.GroupPage{Groups: troubled[:min(len(troubled), most)]}, err
}

func (v *pageVisit) showGroups(s pageSubject, after int64) (err error) {
	t := groupTable{Queue: s.queue, Here: s.with(url.Values{"view": {"groups"}}), ReadOnly: v.frame.ReadOnly}
	if t.GroupPage, err = v.operator.Groups(s.queue, after); err != nil {
		return err
	}
	v.frame.Crumbs = append(v.frame.Crumbs, crumbOf(s))
	return render(v, http.StatusOK, "groups", "Groups of "+s.queue, t)
}

// confirmation is the question before an action on all that a filter finds.
type confirmation struct {
	Action  queue.Action
	Queue   string
	Here    url.Values
	Filter  operate.Filter
	Count   int64
	Counted time.Time
}

func (v *pageVisit) showConfirmation(s pageSubject, action queue.Action) (err error) {
	if !slices.Contains(queue.Actions, action) {
		return errNoSuchAction
	}
	c := confirmation{Action: action, Queue: s.queue, Counted: v.operator.Engine.Now()}
	if c.Filter, err = v.query.Filter(c.Counted); err != nil {
		return err
	}
	changed, err := v.operator.Apply(v.r.Context(), action, s.queue, c.Filter.UpTo(c.Counted), true)
	if err != nil {
		return err
	}
	c.Here, c.Count = s.with(c.Filter.Text), int64(changed.Count)
	v.frame.Crumbs = append(v.frame.Crumbs, crumbOf(s))
	return render(v, http.StatusOK, "confirm", "Confirm: "+string(action), c)
}
