package simulator_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOneSeedGivesOneResult(t *testing.T) {
	for _, name := range []string{"strict window, no hint", "a limit and strays", "a blip among 45% failures", "a brown-out", "a key dies beside limits"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := named(name)
			c := untuned
			if strings.Contains(name, "key") {
				c += " keys"
			}
			first := simulate(t, s, c, 30, 0)
			assert.True(t, slices.Equal(first.trips, simulate(t, s, c, 30, 0).trips))
			assert.False(t, slices.Equal(first.trips, simulate(t, s, c, 30, 1).trips))
		})
	}
}
