package dedupe

import "github.com/caddy-retry/caddy-retry/internal/store"

// InstanceStopped is the cause of the unknown outcomes that a crash leaves.
const InstanceStopped = "its instance stopped"

// claimed is a running key.
type claimed struct{ id, name, run, instance string }

// sweep settles the running keys that nobody else will.
func (k *Keys) sweep() {
	var stray []claimed
	_ = k.store.Read(func(tx *store.Tx) error {
		return tx.Each(func(row store.Row) error {
			var c claimed
			if err := row.Scan(&c.id, &c.name, &c.run, &c.instance); err != nil {
				return err
			}
			if _, ours := k.runs.Load(c.run); !ours {
				stray = append(stray, c)
			}
			return nil
		}, `SELECT id, name, run, instance FROM retry_keys
			WHERE state = 'running' AND (instance = $1 OR instance NOT IN (SELECT id FROM retry_instances))`, k.store.Instance())
	})
	for _, c := range stray {
		if k.settleStray(c) != nil {
			return
		}
		k.store.Announce(c.id)
	}
}

func (k *Keys) settleStray(c claimed) error {
	const stillRunning = ` WHERE id = $1 AND run = $2 AND state = 'running'`
	if c.instance == k.store.Instance() {
		// The claim seemed to fail, so nothing was sent; but it had been committed.
		return k.store.Write(func(tx *store.Tx) error { return tx.Exec(`DELETE FROM retry_keys`+stillRunning, c.id, c.run) })
	}
	var changed int64
	err := k.store.Write(func(tx *store.Tx) (err error) {
		changed, err = tx.Count(`UPDATE retry_keys SET state = 'unknown', cause = $4, expires_at = $3 + coalesce(keep_unknown, ttl)`+stillRunning,
			c.id, c.run, k.store.Now().UnixMilli(), InstanceStopped)
		return err
	})
	if err == nil && changed > 0 {
		k.orphaned(c.name, c.id)
	}
	return err
}
