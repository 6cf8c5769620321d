// Package ledger keeps the holdings of shared limits in the store.
package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// maxUses bounds the rows that are read for a status.
const maxUses = 10_000

// Stored is the [fleet.Ledger] of one limit in an open store.
type Stored struct {
	Store *store.Store
	Limit string // It is the same on the instances that count together.
}

// StartExpiry has the rows of idle quotas deleted, until the store closes.
func StartExpiry(s *store.Store) { s.Every(time.Second, func() { s.Expire("retry_limits") }) }

// Leave tells the others that this instance starts no more attempts, so that its places come free within one window.
func Leave(s *store.Store) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.WriteUnsynced(ctx, func(tx *store.Tx) error { // If it fails, they come free a little later.
		return tx.Exec(`UPDATE retry_limits SET valid_until = $2 WHERE expires_at > $2 AND instance = $1 AND valid_until > $2`, s.Instance(), s.Now().UnixMilli())
	})
}

// Instances implements [fleet.Ledger].
func (l Stored) Instances() int { return l.Store.Instances() }

// Exchange implements [fleet.Ledger].
func (l Stored) Exchange(ctx context.Context, size fleet.Capacity, claims []fleet.Claim) ([]fleet.LimitGrant, error) {
	quotas, grants := make([]string, len(claims)), make([]fleet.LimitGrant, len(claims))
	for i, c := range claims {
		quotas[i] = store.Hash(c.Upstream, c.KeyHash)
	}
	// A crash of the database may lose the last grants, but their holders then report them again.
	return grants, l.Store.WriteUnsynced(ctx, func(tx *store.Tx) error {
		if err := tx.Lock("limit " + l.Limit); err != nil {
			return err
		}
		now, err := tx.Now()
		if err != nil {
			return err
		}
		holdings := map[string]map[string]fleet.Holding{}
		for _, quota := range quotas {
			holdings[quota] = map[string]fleet.Holding{}
		}
		err = l.each(tx, func(quota, holder string, h fleet.Holding) { holdings[quota][holder] = h }, `AND quota`+tx.OneOf("$2"), quotas)
		for i := 0; i < len(claims) && err == nil; i++ {
			c := claims[i]
			grants[i] = fleet.Decide(now, size, l.Instances(), holdings[quotas[i]], c)
			err = l.save(tx, size, quotas[i], c.Holder, holdings[quotas[i]][c.Holder])
		}
		return err
	})
}

// Uses implements [fleet.Ledger].
func (l Stored) Uses(ctx context.Context, size fleet.Capacity) (all []fleet.Usage, err error) {
	err = l.Store.ReadWithin(ctx, func(tx *store.Tx) error {
		now := l.Store.Now()
		return l.each(tx, func(_, holder string, h fleet.Holding) { all = append(all, h.UseAt(now, size, holder)) }, `ORDER BY quota LIMIT $2 + 0`, maxUses)
	})
	return all, err
}

// each reads the limit's rows. The clause ends the query, and its parameter is $2.
func (l Stored) each(tx *store.Tx, visit func(quota, holder string, h fleet.Holding), clause string, argument any) error {
	return tx.Each(func(row store.Row) error {
		var quota, holder, record string
		var until int64
		var h fleet.Holding
		if err := row.Scan(&quota, &holder, &record, &until, &h.Alive); err != nil {
			return err
		}
		if err := json.Unmarshal([]byte(record), &h); err != nil {
			return fmt.Errorf("a row of retry_limits: %w: %w", store.ErrDamaged, err)
		}
		h.Until = time.UnixMilli(until)
		visit(quota, holder, h)
		return nil
	}, `SELECT quota, id, record, valid_until, instance IN (SELECT id FROM retry_instances) FROM retry_limits WHERE name = $1 `+clause, l.Limit, argument)
}

func (l Stored) save(tx *store.Tx, size fleet.Capacity, quota, holder string, h fleet.Holding) error {
	record, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return tx.Exec(`INSERT INTO retry_limits (id, name, quota, instance, record, valid_until, expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET instance = $4, record = $5, valid_until = $6, expires_at = $7`,
		holder, l.Limit, quota, l.Store.Instance(), string(record), h.Until.UnixMilli(), h.Expires(size).UnixMilli())
}
