package operate

import (
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

// Group is how one group of a queue stands. What does not apply is null.
type Group struct {
	Group        string     `json:"group"`
	Pending      int64      `json:"pending"`
	Dead         int64      `json:"dead"`
	Paused       bool       `json:"paused"`
	FailingSince *time.Time `json:"failing_since"`
	HeldUntil    *time.Time `json:"held_until"`
}

func groupOf(g queue.GroupSummary) Group {
	return Group{g.Name, g.Pending, g.Dead, g.Paused, orNull(g.FailingSince), orNull(g.HeldUntil)}
}

// GroupPage is some of a queue's groups, the worst first. Next, unless it is empty, is the `after` of the next page.
type GroupPage struct {
	Groups []Group `json:"groups"`
	Next   string  `json:"next"`
}

// IgnoresGroups is false for a queue that this instance does not know, since another may have it with group_by.
func (o *Operator) IgnoresGroups(name string) bool {
	q := o.Engine.Served(name)
	return q != nil && q.Groups == nil
}

// Groups returns a page of those that have a delivery pending or dead, or are paused.
func (o *Operator) Groups(name string, after int64) (GroupPage, error) {
	page := GroupPage{Groups: []Group{}}
	if err := o.checkQueue(name); err != nil || o.IgnoresGroups(name) {
		return page, err
	}
	found, next, err := o.Engine.ListGroups(name, after)
	for _, g := range found {
		page.Groups = append(page.Groups, groupOf(g))
	}
	page.Next = next
	return page, err
}

// Group returns how one stands, also if the store has never heard of it.
func (o *Operator) Group(name, group string) (Group, error) {
	g, err := o.Engine.Group(name, group)
	return groupOf(g), err
}

// SetGroupPaused stops or resumes the attempts of one group.
func (o *Operator) SetGroupPaused(name, group string, paused bool) (Group, error) {
	if err := o.checkQueue(name); err != nil {
		return Group{}, err
	}
	if o.IgnoresGroups(name) {
		return Group{}, Mistake("group: the queue %q has no group_by", name)
	}
	err := o.Engine.SetGroupPaused(name, group, paused)
	Audit(o.Log, pauseAction(paused), name, err, zap.String("group", group))
	if err != nil {
		return Group{}, err
	}
	return o.Group(name, group)
}
