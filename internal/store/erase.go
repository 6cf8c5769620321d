package store

import (
	"context"
	"errors"
)

// ErrNotErased says that rows are deleted, but that their bytes may still be in the files.
var ErrNotErased = errors.New("another program is reading the store, as a backup does, so its write-ahead log still has what was deleted")

// Erase finishes the deletion of rows. It deletes their large bodies, and on SQLite it leaves none of their bytes in the files.
func (s *Store) Erase(ctx context.Context) error {
	for began := s.Now(); ; {
		found, err := s.deleteBodiesUnownedAt(began)
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		if !found {
			return s.db.erase(ctx, s)
		}
	}
}
