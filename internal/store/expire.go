package store

import (
	"errors"
	"time"
)

// InBatches repeats a change for up to a second, until it does less than it may. The batches grow only while
// they are quick, so that no request waits long behind one.
func (s *Store) InBatches(change func(tx *Tx, most int) (done int64, err error)) error {
	const quick, largest = 20 * time.Millisecond, 500
	for most, deadline := 1, time.Now().Add(time.Second); time.Now().Before(deadline); {
		var done int64
		var took time.Duration
		err := s.Write(func(tx *Tx) (err error) {
			began := time.Now()
			done, err = change(tx, most)
			took = time.Since(began)
			return err
		})
		if err != nil || done < int64(most) {
			return err
		}
		if took < quick/2 {
			most = min(2*most, largest)
		} else if took > quick {
			most = max(most/2, 1)
		}
	}
	return nil
}

// Expire deletes the rows of a table whose expires_at has passed.
func (s *Store) Expire(table string) {
	due := `SELECT id FROM ` + table + ` WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2 + 0`
	now := s.Now().UnixMilli()
	if found, _ := s.Exists(due, now, 1); !found {
		return
	}
	var tried int
	err := s.InBatches(func(tx *Tx, most int) (int64, error) {
		tried = most
		// The outer condition spares a row that was taken back into use meanwhile.
		return tx.Count(`DELETE FROM `+table+` WHERE expires_at <= $1 AND id IN (`+due+`)`, now, most)
	})
	if errors.Is(err, ErrDamaged) && tried == 1 { // A row on a damaged page cannot be deleted, and must not block the others.
		_ = s.Write(func(tx *Tx) error {
			return tx.Exec(`UPDATE `+table+` SET expires_at = $3 WHERE id IN (`+due+`)`, now, 1, now+(24*time.Hour).Milliseconds())
		})
	}
}

// deleteBodiesUnownedAt spends up to a second on the large bodies whose rows are gone, or never came. It reports whether there were any.
func (s *Store) deleteBodiesUnownedAt(at time.Time) (found bool, err error) {
	const unowned = `SELECT id FROM retry_bodies WHERE request IS NULL AND response IS NULL AND answer IS NULL AND staged_until <= $1
		ORDER BY staged_until LIMIT 1`
	now := at.UnixMilli()
	if found, err := s.Exists(unowned, now); !found {
		return false, err
	}
	var body string
	err = s.InBatches(func(tx *Tx, most int) (done int64, err error) {
		for done < int64(most) {
			if found, err := tx.Get([]any{&body}, unowned+tx.SkipLocked(), now); !found {
				return done, err
			}
			parts, err := tx.Count(`DELETE FROM retry_parts WHERE body = $1 AND n IN (SELECT n FROM retry_parts WHERE body = $1 ORDER BY n LIMIT $2 + 0)`,
				body, int64(most)-done)
			if err == nil && parts < int64(most)-done {
				err = tx.Exec(`DELETE FROM retry_bodies WHERE id = $1`, body)
			}
			if err != nil {
				return done, err
			}
			done += max(parts, 1)
		}
		return done, nil
	})
	if errors.Is(err, ErrDamaged) {
		_ = s.Write(func(tx *Tx) error {
			return tx.Exec(`UPDATE retry_bodies SET staged_until = $2 WHERE id = $1`, body, now+(24*time.Hour).Milliseconds())
		})
	}
	return true, err
}
