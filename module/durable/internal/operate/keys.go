package operate

import (
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/module/internal/trouble"
)

// KeysPath is the admin route of the idempotency keys.
const KeysPath = "/retry/keys"

// KeyCounts is how one name of retry_dedupe stands. Unknown counts the keys in the store, and the rest what this instance has done.
type KeyCounts struct {
	Name       string `json:"name"`
	FirstRuns  int64  `json:"first_runs"`
	Replays    int64  `json:"replays"`
	Mismatches int64  `json:"mismatches"`
	Unknown    int64  `json:"unknown"`
}

// Trouble judges it.
func (k KeyCounts) Trouble() (r trouble.Report) {
	if k.Unknown > 0 {
		r.Add(float64(k.Unknown), "%d with an unknown outcome", k.Unknown)
	}
	if k.Mismatches > 0 {
		r.Add(float64(k.Mismatches)/float64(k.Mismatches+1), "%d reused for another request", k.Mismatches)
	}
	return r
}

// KeyNames lists the names that are configured here, or have an unknown outcome in the store.
func (o *Operator) KeyNames() ([]KeyCounts, error) {
	unknown, err := o.KeyStore.Unsettled()
	all := []KeyCounts{}
	names := slices.AppendSeq(slices.Collect(maps.Keys(unknown)), maps.Keys(o.DedupeViews))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		v := o.DedupeViews[name]
		all = append(all, KeyCounts{name, v.FirstRuns, v.Replays, v.Mismatches, unknown[name]})
	}
	return all, err
}

// Key is an idempotency key, known by its hash.
type Key struct {
	ID        string       `json:"id"`
	State     dedupe.State `json:"state"`
	At        time.Time    `json:"at"`    // when its request came
	Cause     string       `json:"cause"` // of an unknown outcome
	Labels    store.Labels `json:"labels"`
	ExpiresAt *time.Time   `json:"expires_at"` // null while it is running
}

func keyOf(k dedupe.Key) Key {
	return Key{k.ID, k.State, k.At, k.Cause, orEmpty(k.Labels), orNull(k.ExpiresAt)}
}

// KeyPage is some keys, the oldest first. Next, unless it is empty, is the `after` of the next page.
type KeyPage struct {
	Keys []Key  `json:"keys"`
	Next string `json:"next"`
}

// anyState is the word for a filter of keys that has no state. Without a word, that is unknown.
const anyState dedupe.State = "all"

// KeyStates are the words that a filter of keys takes.
var KeyStates = append(slices.Clone(dedupe.States), anyState)

func parseKeyFilter(q Query) (f dedupe.Filter, after dedupe.Cursor, err error) {
	f.State = dedupe.Unknown
	for _, name := range slices.Sorted(maps.Keys(q)) {
		switch value := q[name][0]; name {
		case "state":
			f.State, err = parseWord(name, value, KeyStates)
		case "label":
			f.Labels, err = parseLabels(q[name])
		case "after":
			if after, err = dedupe.ParseCursor(value); err != nil {
				err = notAccepted(name, value, "the next of the last page")
			}
		default:
			err = Mistake("the parameter %q is not known; want state, label or after", name)
		}
		if err != nil {
			break
		}
	}
	if f.State == anyState {
		f.State = ""
	}
	return f, after, err
}

// Keys returns a page of those that a query selects by state, label and after.
func (o *Operator) Keys(ctx context.Context, name string, q Query) (KeyPage, error) {
	page := KeyPage{Keys: []Key{}}
	f, after, err := parseKeyFilter(q)
	if err == nil {
		err = o.checkKeyName(name)
	}
	if err != nil {
		return page, err
	}
	found, next, err := o.KeyStore.List(ctx, name, f, after)
	for _, k := range found {
		page.Keys = append(page.Keys, keyOf(k))
	}
	page.Next = next
	return page, err
}

// checkKeyName keeps a typing error from passing for a name without unknown outcomes.
func (o *Operator) checkKeyName(name string) error {
	if _, configured := o.DedupeViews[name]; configured {
		return nil
	}
	if settings.CheckName(name) == nil {
		if used, err := o.KeyStore.HasAny(name); used || err != nil {
			return err
		}
	}
	all, err := o.KeyNames()
	if err != nil {
		return err
	}
	var names []string
	for _, k := range all {
		names = append(names, k.Name)
	}
	return noSuch("retry_dedupe", name, names)
}

var (
	keyID    = regexp.MustCompile(`^[0-9a-f]+$`)
	errNoKey = refuse(http.StatusNotFound, "no key of this name has this id")
)

// mayExist is false for a text that PostgreSQL would take for a fault of ours.
func mayExist(name, id string) bool { return settings.CheckName(name) == nil && keyID.MatchString(id) }

// Key returns one.
func (o *Operator) Key(name, id string) (Key, error) {
	if !mayExist(name, id) {
		return Key{}, errNoKey
	}
	k, err := o.KeyStore.Get(name, id)
	if err == nil && k.State == "" {
		err = errNoKey
	}
	return keyOf(k), err
}

// Freed names a key that has been forgotten, and the state that it had.
type Freed struct {
	ID  string       `json:"freed"`
	Was dedupe.State `json:"was"`
}

// Free says that a key's request was not carried out, so that its next repeat runs.
func (o *Operator) Free(name, id string) (Freed, error) {
	return o.free(name, id, dedupe.Unknown, dedupe.Answered, dedupe.TooLarge)
}

// FreeUnknown is Free for somebody who has seen an unknown outcome. If the key has had an answer since, it stays.
func (o *Operator) FreeUnknown(name, id string) (Freed, error) {
	return o.free(name, id, dedupe.Unknown)
}

func (o *Operator) free(name, id string, states ...dedupe.State) (Freed, error) {
	if !mayExist(name, id) {
		return Freed{}, errNoKey
	}
	state, err := o.KeyStore.Free(name, id, states...)
	switch {
	case err != nil:
	case state == "":
		err = errNoKey
	case state == dedupe.Running:
		err = refuse(http.StatusConflict, "its request is still running; wait for its end")
	case !slices.Contains(states, state):
		err = notUnknown(state)
	}
	Audit(o.Log, Free, name, err, zap.String("id", id))
	return Freed{id, state}, err
}

func notUnknown(state dedupe.State) error {
	return refuse(http.StatusConflict, "the key's outcome is not unknown, but %s; it stays as it is", state)
}

// Settled names a key that has been given an answer.
type Settled struct {
	ID     string `json:"settled"`
	Status int    `json:"status"`
}

// Settle says that the request of a key whose outcome is unknown was carried out, and what its repeats get.
func (o *Operator) Settle(ctx context.Context, name, id string, s Settlement) (Settled, error) {
	answer, err := s.response()
	switch {
	case err != nil:
		return Settled{}, err
	case !mayExist(name, id):
		return Settled{}, errNoKey
	case !o.HasSecrets: // The answer would be stored in the plain, where the other instances may refuse it.
		return Settled{}, refuse(http.StatusConflict, "no handler of this instance uses the store; settle the key on one that has a retry_dedupe")
	}
	state, err := o.KeyStore.Settle(ctx, name, id, answer)
	switch {
	case err != nil:
	case state == "":
		err = errNoKey
	case state != dedupe.Unknown:
		err = notUnknown(state)
	}
	Audit(o.Log, Settle, name, err, zap.String("id", id), zap.Int("status", s.Status))
	return Settled{id, s.Status}, err
}
