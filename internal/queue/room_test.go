package queue

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestMaxBytesDropsTheDeliveredAndThenRefuses(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r, body := newRig(t, at), strings.Repeat("x", 100)
		r.queue.MaxBytes = 350
		r.serve()
		var delivered []string
		for range 2 {
			delivered = append(delivered, r.accept(body, ""))
			r.next(body).answer <- 200
			r.await(delivered[len(delivered)-1], Delivered)
		}
		r.die(body, Keys{})
		r.die(body, Keys{})
		r.eventually(func() bool { return r.summary().Bytes == 300 }, "one is dropped")
		_, err := r.Redeliver("q", delivered[0], "")
		assert.ErrorIs(t, err, ErrDropped)
		assert.Equal(t, 3, r.rows("retry_requests"))

		r.die(body, Keys{})
		for _, body := range []string{body, large} {
			_, _, err = r.offer(body, Keys{})
			assert.ErrorIs(t, err, ErrFull)
		}
		assert.Zero(t, r.rows("retry_bodies"), "a large one is refused before it is written")
		r.idle()
	})
}

func TestOnALowDiskNothingIsAcceptedAndTheBacklogDrains(t *testing.T) {
	at, disk := storetest.SQLiteOnDisk(t)
	r, keys := newRig(t, at), Keys{Unique: []string{"event"}}
	first, _, err := r.offer("stored", keys)
	require.NoError(t, err)
	disk.Leave(1 << 20)
	_, _, err = r.offer("new", Keys{})
	assert.ErrorIs(t, err, store.ErrNoSpace)
	_, repeat, _ := r.offer("stored", keys)
	assert.True(t, repeat)

	r.serve().next("stored").answer <- 200
	r.await(first.ID, Delivered)
	assert.Zero(t, r.rows("retry_responses"))
	r.eventually(func() bool { return r.rows("retry_requests") == 0 }, "what was delivered makes room")
}

func TestDeliveredBodiesMakeRoomForOneThatWasRefused(t *testing.T) {
	at, disk := storetest.SQLiteOnDisk(t)
	r := newRig(t, at).serve()
	r.idle()
	disk.Leave(73 << 20)
	_, _, err := r.offer(strings.Repeat("x", 10<<20), Keys{})
	assert.ErrorIs(t, err, store.ErrNoSpace)
	r.eventually(func() bool { return r.rows("retry_requests") == 0 }, "it is dropped")
}
