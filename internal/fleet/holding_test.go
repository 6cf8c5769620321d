package fleet

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestAHolderThatFallsSilentMayHaveUsedEveryPlaceThatWasFree(t *testing.T) {
	// Of its ten places four were spare, one came free while its grant was good, and five come free later.
	h := Holding{At: noon, Until: noon.Add(Validity), Places: Stake{Held: 10}, Departures: []Departure{{2 * time.Second, 1}, {30 * time.Second, 5}}}
	for after, want := range map[time.Duration]int{0: 10, 29 * time.Second: 10, 30 * time.Second: 5, 62 * time.Second: 5, 63 * time.Second: 0} {
		assert.Equal(t, want, h.placesAt(noon.Add(after), time.Minute), after)
		assert.Equal(t, map[bool]int{true: 6, false: want}[after == 0], h.UseAt(noon.Add(after), Capacity{Window: time.Minute}, "").InWindow, after)
	}
}

func TestSlotsAreRememberedAfterTheirGrantSinceAttemptsMayStillBeInFlight(t *testing.T) {
	for _, c := range []struct {
		slots        int
		window, want time.Duration
	}{{1, 0, time.Minute}, {1, time.Second, time.Minute}, {1, time.Hour, time.Hour}, {0, time.Second, time.Second}} {
		h := Holding{Until: noon, Slots: Stake{Held: c.slots}}
		assert.Equal(t, noon.Add(c.want), h.Expires(Capacity{Window: c.window}), c)
	}
}

func TestAHoldingThatWasStoredKeepsItsMeaning(t *testing.T) {
	var h Holding
	require.NoError(t, json.Unmarshal([]byte(`{"upstream": "a:1", "key_hash": "ff", "at": "2026-01-01T12:00:00Z", "in_flight": 1,
		"places": {"held": 3, "need": 4, "turn_at": "2026-01-01T12:00:00Z"}, "slots": {"held": 2, "need": 1}, "departures": [{"after": 5000000000, "n": 3}]}`), &h))
	assert.Equal(t, Holding{
		Scope: Scope{"a:1", "ff"}, At: noon, InFlight: 1, Places: Stake{Held: 3, Need: 4, TurnAt: noon}, Slots: Stake{Held: 2, Need: 1}, Departures: []Departure{{5 * time.Second, 3}},
	}, h)
}

func TestTheLargestLimitIsDividedToo(t *testing.T) {
	holdings := map[string]Holding{}
	for range 2 {
		for _, holder := range []string{"a", "b", "c", "d"} {
			Decide(noon, Capacity{Slots: 1e9}, 4, holdings, Claim{Holder: holder, Slots: Demand{Need: 1e9}})
		}
	}
	for _, h := range holdings {
		assert.Equal(t, int(25e7), h.Slots.Held)
	}
}
