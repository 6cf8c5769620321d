package store

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWriteEndsAtItsTimeoutThoughItIsQueued(t *testing.T) {
	db, err := openSQLite(Location{Path: filepath.Join(t.TempDir(), "store.db")})
	require.NoError(t, err)
	defer db.close()
	running := db.(*sqlite).writer
	w := &sqliteWriter{session: running.session}

	// It shares a transaction with a change that hangs.
	ctx, cancel := context.WithCancel(t.Context())
	hanging, goOn, first := make(chan struct{}), make(chan struct{}), make(chan error)
	hang := &pendingChange{result: make(chan error, 1), change: func(*Tx) error {
		close(hanging)
		<-goOn
		return nil
	}}
	w.changes = make(chan *pendingChange, 1)
	go func() {
		first <- w.write(ctx, func(*Tx) error {
			w.changes <- hang
			return nil
		})
	}()
	go func() { w.commit([]*pendingChange{<-w.changes}, true) }()
	<-hanging
	cancel()
	assert.ErrorIs(t, <-first, ErrMaybeWritten)

	err = w.write(ctx, func(*Tx) error { t.Error("it ran after its caller had given up"); return nil })
	assert.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, ErrMaybeWritten)
	close(goOn)
	assert.NoError(t, <-hang.result)
}
