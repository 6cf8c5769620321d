package dedupe

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Key is what an operator may see of one.
type Key struct {
	ID     string
	State  State
	At     time.Time // when its request came
	Cause  string    // of an unknown outcome
	Labels store.Labels
	// ExpiresAt is zero while it is running.
	ExpiresAt time.Time

	place Cursor
}

// Filter selects keys. One must meet all that is set.
type Filter struct {
	State  State
	Labels []store.Label
}

func (f Filter) selects(key Key) bool {
	return (f.State == "" || f.State == key.State) && !slices.ContainsFunc(f.Labels, func(l store.Label) bool { return !key.Labels.Has(l) })
}

// Cursor is a place in the order in which keys were claimed. The zero value is before the oldest.
type Cursor struct {
	claimedAt int64
	id        string
}

var cursorText = regexp.MustCompile(`^(\d{1,18})-([0-9a-f]+)$`)

// ParseCursor reads what List has given as next. The empty text is the start.
func ParseCursor(text string) (Cursor, error) {
	if text == "" {
		return Cursor{}, nil
	}
	parts := cursorText.FindStringSubmatch(text)
	if parts == nil {
		return Cursor{}, errors.New("it is no cursor")
	}
	claimedAt, err := strconv.ParseInt(parts[1], 10, 64)
	return Cursor{claimedAt, parts[2]}, err
}

// PageSize is the most keys that List returns.
const PageSize = 100

// List returns a page of the keys of a name, the oldest first. next is empty on the last page.
// Only the unknown outcomes have an index of their own, so any other filter may read every key.
func (k *Keys) List(ctx context.Context, name string, f Filter, after Cursor) (page []Key, next string, err error) {
	const atOnce = 10 * PageSize
	condition := `name = $1 AND (claimed_at, id) > ($2, $3)`
	if f.State == Unknown {
		condition += ` AND state = 'unknown'`
	}
	for {
		var read []Key
		err := k.store.Search(ctx, func(tx *store.Tx) (err error) {
			read, err = keys(tx, condition+` ORDER BY name, claimed_at, id LIMIT $4 + 0`, name, after.claimedAt, after.id, atOnce)
			return err
		})
		for _, key := range read {
			after = key.place
			if f.selects(key) {
				page = append(page, key)
			}
		}
		if len(page) > PageSize {
			last := page[PageSize-1].place
			return page[:PageSize], fmt.Sprintf("%d-%s", last.claimedAt, last.id), err
		}
		if err != nil || len(read) < atOnce {
			return page, "", err
		}
	}
}

// Get returns a key of this name, whose State is empty if there is none.
func (k *Keys) Get(name, id string) (key Key, err error) {
	err = k.store.Read(func(tx *store.Tx) error {
		found, err := keys(tx, `id = $1 AND name || '' = $2`, id, name) // The expression keeps PostgreSQL on the primary key.
		if len(found) > 0 {
			key = found[0]
		}
		return err
	})
	return key, err
}

// HasAny reports whether there is a key of this name.
func (k *Keys) HasAny(name string) (bool, error) {
	return k.store.Exists(`SELECT 1 FROM retry_keys WHERE name = $1`, name)
}

func keys(tx *store.Tx, condition string, args ...any) (found []Key, err error) {
	err = tx.Each(func(row store.Row) error {
		var key Key
		var labels string
		var expiresAt, ttl int64
		err := row.Scan(&key.ID, &key.State, &key.place.claimedAt, &key.Cause, &labels, &expiresAt, &ttl)
		_ = json.Unmarshal([]byte(labels), &key.Labels) // A key with damaged labels must still be listed.
		key.place.id, key.At = key.ID, time.UnixMilli(key.place.claimedAt).UTC()
		if expiresAt > 0 {
			key.ExpiresAt = time.UnixMilli(expiresAt).UTC()
		}
		if key.place.claimedAt == 0 && expiresAt > 0 { // The first release did not note it, and the request's end is near enough.
			key.At = time.UnixMilli(expiresAt - ttl).UTC()
		}
		found = append(found, key)
		return err
	}, `SELECT id, state, claimed_at, cause, coalesce(labels, '{}'), coalesce(expires_at, 0), ttl FROM retry_keys WHERE `+condition, args...)
	return found, err
}

func encodeLabels(labels store.Labels) sql.Null[string] {
	text, _ := json.Marshal(labels) // Strings always encode.
	return sql.Null[string]{V: string(text), Valid: len(labels) > 0}
}

// Unsettled counts the keys whose outcome is unknown, for each name that has any.
func (k *Keys) Unsettled() (counts map[string]int64, err error) {
	counts = map[string]int64{}
	err = k.store.Read(func(tx *store.Tx) error {
		return tx.Each(func(row store.Row) error {
			var name string
			var n int64
			err := row.Scan(&name, &n)
			counts[name] = n
			return err
		}, `SELECT name, count(*) FROM retry_keys WHERE state = 'unknown' GROUP BY name`)
	})
	return counts, err
}
