package streak_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

var a, b = streak.PathOf("/a"), streak.PathOf("/b")

// runNeeded counts the failures in a row that it takes to be unlikely.
func runNeeded(s *streak.Streak) (n int) {
	for ; !s.Unlikely(5, 1e-7); n++ {
		s.Fail(s.Next(), a, false)
	}
	return n
}

func TestTheFlakierAnUpstreamTheLongerARunMustBe(t *testing.T) {
	for rate, want := range map[float64]int{0: 5, 0.1: 7, 0.3: 14, 0.6: 31} {
		s, random := new(streak.Streak), rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			if random.Float64() < rate {
				s.Fail(s.Next(), a, false)
			} else {
				s.Succeed(s.Next(), a)
			}
		}
		s.Succeed(s.Next(), a)
		assert.InEpsilon(t, want, runNeeded(s), 0.15, rate)
	}
}

func TestARunThatIsExplainedDoesNotRaiseTheBar(t *testing.T) {
	s := new(streak.Streak)
	for range 10 {
		assert.Equal(t, 5, runNeeded(s))
		s.Explain()
		s.Succeed(s.Next(), a)
	}
}

func TestARunIsInTheOrderOfSending(t *testing.T) {
	s := new(streak.Streak)
	for range 50 {
		s.Next() // still under way
		s.Fail(s.Next(), a, false)
	}
	assert.False(t, s.Unlikely(5, 1e-7))

	s = new(streak.Streak)
	old := s.Next()
	runNeeded(s)
	assert.False(t, s.Ends(old))
	s.Succeed(old, a)
	assert.Equal(t, 5, s.Length())
	assert.True(t, s.Ends(s.Next()))
}

func TestOnlyAPathThatFailsWhileAnotherSucceedsGetsStrikes(t *testing.T) {
	s := new(streak.Streak)
	for range 3 {
		s.Fail(s.Next(), a, false)
		s.Fail(s.Next(), b, false)
		s.Succeed(s.Next(), b)
	}
	late := s.Next()
	s.Succeed(s.Next(), b)
	s.Fail(late, b, false)
	assert.Equal(t, []int{3, 0}, []int{s.Strikes(a), s.Strikes(b)})

	s.Fail(s.Next(), a, true)
	assert.True(t, s.OnlyAnUnprovenPath())
	assert.Zero(t, s.Length())
	s.Succeed(s.Next(), a)
	assert.Zero(t, s.Strikes(a))
}

func TestSimilarPathsAreSpreadOut(t *testing.T) {
	seen := map[streak.Path]bool{}
	for id := range 1000 {
		seen[streak.PathOf(fmt.Sprint("/orders/", id))] = true
	}
	assert.Len(t, seen, 64)
}

func TestTheSlowSuccessesOfABurstDoNotHideItsQuickFailures(t *testing.T) {
	for _, latestFirst := range []bool{false, true} {
		s := new(streak.Streak)
		var slow []uint64
		for i := range 5000 {
			if number := s.Next(); i%10 < 3 {
				s.Fail(number, a, false)
				assert.False(t, i > 1000 && s.Unlikely(3, 1e-7), i)
			} else {
				slow = append(slow, number)
			}
		}
		if latestFirst {
			slices.Reverse(slow)
		}
		for _, number := range slow {
			s.Succeed(number, a)
		}
		assert.InDelta(t, 0.3, s.Rate(), 0.02, "the latest first: %v", latestFirst)
	}
}
