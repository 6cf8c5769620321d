package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheLastSecondOfEvenTrafficIsExactWhereverItEnds(t *testing.T) {
	h, now := new(history), time.Now()
	for i := range 25_000 {
		now = now.Add(time.Millisecond)
		if h.send(now, false, 1); i%4 == 0 {
			h.reject(now, false)
		}
		if s := h.last(now, time.Second); i > 1100 {
			assert.InDelta(t, 750, s.accepted(), 2)
			assert.InDelta(t, 0.25, s.share(), 0.002)
		}
	}
	assert.Zero(t, h.last(now.Add(time.Hour), memory).sent)
}

func TestTheRetriesOfAFewDoNotRaiseTheShare(t *testing.T) {
	h, now := new(history), time.Now()
	for i := range 150 {
		if h.send(now, i >= 100, 1); i >= 95 {
			h.reject(now, i >= 100)
		}
	}
	assert.InDelta(t, 0.05, h.recent(now).share(), 0.001)
}
