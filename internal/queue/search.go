package queue

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Filter selects deliveries. One must meet all that is set, so the zero value selects them all.
type Filter struct {
	State  State
	Group  *string
	Labels []store.Label
	// These bound the time at which a delivery ended or, if it has not, was accepted. Both belong to the span.
	Since, Until time.Time
}

// Cursor is a place in the order in which deliveries were accepted. The zero value is before the oldest.
type Cursor struct {
	NewestFirst bool
	// After is where the last page ended, or 0.
	After int64
}

// PageSize is the most deliveries that List returns.
const PageSize = 100

// List returns a page of the deliveries that a filter selects. next is empty on the last one.
func (e *Engine) List(ctx context.Context, queue string, f Filter, from Cursor) (page []*Delivery, next string, err error) {
	s := newSearch(queue, f, States, from)
	err = e.store.Search(ctx, func(tx *store.Tx) error {
		found, err := s.next(tx, PageSize+1)
		if err != nil {
			return err
		}
		if len(found) > PageSize {
			found, next = found[:PageSize], strconv.FormatInt(found[PageSize-1], 10)
		}
		page, err = s.read(tx, found, "")
		return err
	})
	return page, next, err
}

// deliverySearch goes once through the deliveries that a filter selects. It walks the index of one label and looks each delivery up,
// or else the index of states, which has enough of each delivery to pass over nearly all that do not fit.
type deliverySearch struct {
	queue  string
	filter Filter
	states []State
	labels []int64 // The rarest stands first, once the search is planned.
	also   string  // a further condition on the delivery d

	newestFirst   bool
	above, below  int64 // What is left lies between these.
	planned       bool
	walksTheLabel bool
}

// newSearch takes the states that are of interest, which the filter may narrow.
func newSearch(queue string, f Filter, states []State, from Cursor) *deliverySearch {
	s := &deliverySearch{queue: queue, filter: f, newestFirst: from.NewestFirst, below: math.MaxInt64}
	s.states = slices.DeleteFunc(slices.Clone(states), func(state State) bool { return f.State != "" && f.State != state })
	s.labels = labelIDs(queue, *cmp.Or(f.Group, new("")), f.Labels)
	if from.After > 0 {
		s.pass(from.After)
	}
	return s
}

func (s *deliverySearch) pass(seq int64) {
	if s.newestFirst {
		s.below = seq
	} else {
		s.above = seq
	}
}

func (s *deliverySearch) compare(a, b int64) int {
	if s.newestFirst {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(a, b)
}

// next returns the seq of up to so many deliveries, and moves past them.
func (s *deliverySearch) next(tx *store.Tx, most int) ([]int64, error) {
	if len(s.states) == 0 {
		return nil, nil
	}
	if err := s.plan(tx); err != nil {
		return nil, err
	}
	var args store.Arguments
	var query string
	if s.walksTheLabel {
		query = s.walk(tx, &args, "retry_labels l", "label", s.labels[0], most,
			`(SELECT true FROM retry_deliveries d WHERE d.seq = l.seq AND `+s.inStates(tx, &args)+s.conditions(&args, s.labels[1:])+s.also+`)`)
	} else {
		query = s.walkStates(tx, &args, most, s.conditions(&args, s.labels)+s.also)
	}
	found, err := store.Column[int64](tx, query, args...)
	slices.SortFunc(found, s.compare)
	found = found[:min(len(found), most)]
	if err == nil && len(found) > 0 {
		s.pass(found[len(found)-1])
	}
	return found, err
}

// plan has the search walk the rarest label, if that is rare. To look a delivery up takes some thirty times as long as to pass it in an index.
// Neither database could choose: SQLite has no statistics, and PostgreSQL's are not about one value.
func (s *deliverySearch) plan(tx *store.Tx) error {
	const rare = 10_000
	fewest := int64(rare)
	for i := 0; i < len(s.labels) && !s.planned; i++ {
		var n int64
		_, err := tx.Get([]any{&n}, `SELECT count(*) FROM (SELECT 1 FROM retry_labels WHERE label = $1 LIMIT $2 + 0) AS counted`, s.labels[i], fewest)
		if err != nil {
			return err
		}
		if n < fewest {
			s.labels[0], s.labels[i], fewest, s.walksTheLabel = s.labels[i], s.labels[0], n, true
		}
	}
	s.planned = true
	return nil
}

// walkStates is one statement for all of them, so that a delivery that changes its state meanwhile is found just once.
func (s *deliverySearch) walkStates(tx *store.Tx, args *store.Arguments, most int, conditions string) string {
	var parts []string
	conditions = `queue = ` + args.Add(s.queue) + conditions
	for _, state := range s.states { // The index is in order only within a state.
		parts = append(parts, `SELECT seq FROM (`+s.walk(tx, args, "retry_deliveries d", "state", string(state), most, conditions)+`) AS found`)
	}
	return strings.Join(parts, ` UNION ALL `)
}

// walk selects from an index that is in the order of a column and then of seq.
func (s *deliverySearch) walk(tx *store.Tx, args *store.Arguments, table, column string, value any, most int, conditions string) string {
	direction := ""
	if s.newestFirst {
		direction = " DESC"
	}
	return `SELECT seq FROM ` + table + ` WHERE ` + tx.Stretch(column, args.Add(value), args.Add(s.above), args.Add(s.below)) +
		` AND ` + conditions + ` ORDER BY ` + column + direction + `, seq` + direction + ` LIMIT ` + args.Add(most) + ` + 0`
}

func (s *deliverySearch) inStates(tx *store.Tx, args *store.Arguments) string {
	names := make([]string, len(s.states))
	for i, state := range s.states {
		names[i] = string(state)
	}
	return `state` + tx.OneOf(args.Add(names))
}

// conditions are the filter's time and group, and these labels, for a delivery d. Each starts with AND.
func (s *deliverySearch) conditions(args *store.Arguments, labels []int64) (text string) {
	f := s.filter
	if !f.Since.IsZero() {
		text += ` AND coalesce(ended_at, accepted_at) >= ` + args.Add(f.Since.UnixMilli())
	}
	if !f.Until.IsZero() {
		text += ` AND coalesce(ended_at, accepted_at) <= ` + args.Add(f.Until.UnixMilli())
	}
	if f.Group != nil {
		text += ` AND group_name = ` + args.Add(store.Text(*f.Group))
	}
	if len(labels) > 0 {
		bits := args.Add(labelBits(labels))
		text += ` AND label_bits & ` + bits + ` = ` + bits
	}
	for _, label := range labels { // PostgreSQL would make a join of an EXISTS, and might read all that have the label.
		text += ` AND (SELECT true FROM retry_labels WHERE seq = d.seq AND label = ` + args.Add(label) + `)`
	}
	return text
}

// stillSelected is the condition for those of some deliveries d that the search has found, and would find again.
// It leaves out the labels, which never change. The cast keeps both databases on the primary key.
func (s *deliverySearch) stillSelected(tx *store.Tx, args *store.Arguments, found []int64) string {
	return `seq` + tx.OneOf(args.Add(found)) + `AND CAST(` + s.inStates(tx, args) + s.conditions(args, nil) + s.also + ` AS INTEGER) = 1`
}

// read returns those deliveries, in the search's order. locking ends its SELECT.
func (s *deliverySearch) read(tx *store.Tx, found []int64, locking string) ([]*Delivery, error) {
	var args store.Arguments
	query := `SELECT` + columns + `FROM retry_deliveries d WHERE ` + s.stillSelected(tx, &args, found) + ` ORDER BY seq` + locking
	all, err := deliveries(tx, query, args...)
	if s.newestFirst {
		slices.Reverse(all)
	}
	return all, err
}
