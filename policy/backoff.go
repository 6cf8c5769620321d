package policy

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"
)

// forever stands for any time too long to be a Duration.
const forever = time.Duration(math.MaxInt64)

// Wait is the pause before a retry: its length without jitter, and the range that jitter draws from.
type Wait struct{ Nominal, Min, Max time.Duration }

// Draw picks a length evenly from Min to Max.
func (w Wait) Draw() time.Duration {
	if w.Max <= w.Min {
		return w.Min
	}
	return w.Min + rand.N(w.Max-w.Min)
}

// atLeast makes a hint the floor of w. The extra tenth spreads out clients that got the same hint.
func (w Wait) atLeast(hint time.Duration) Wait {
	return Wait{max(w.Nominal, hint), max(w.Min, hint), max(w.Max, capped(float64(hint)*1.1, forever))}
}

// atMost shortens w to a ceiling, unless that is zero.
func (w Wait) atMost(ceiling time.Duration) Wait {
	if ceiling == 0 {
		return w
	}
	return Wait{min(w.Nominal, ceiling), min(w.Min, ceiling), min(w.Max, ceiling)}
}

// retrySchedule is Settings with every default filled in.
type retrySchedule struct {
	maxAttempts            int
	strategy               Strategy
	multiplier, jitter     float64
	initial, maxDelay      time.Duration
	maxElapsed, maxHonored time.Duration
}

func (s Settings) schedule() retrySchedule {
	initial := valueOr(s.InitialDelay, 100*time.Millisecond)
	return retrySchedule{
		maxAttempts: cmp.Or(s.MaxAttempts, 3),
		strategy:    cmp.Or(s.BackoffStrategy, Exponential),
		multiplier:  cmp.Or(s.Multiplier, 2),
		jitter:      valueOr(s.RandomJitter, 0.2),
		initial:     initial,
		maxDelay:    valueOr(s.MaxDelay, max(30*time.Second, initial)),
		maxElapsed:  cmp.Or(s.MaxElapsedTime, forever),
		maxHonored:  valueOr(s.MaxRetryAfter, 30*time.Second),
	}
}

// after returns the wait that follows failed attempt n.
func (s *retrySchedule) after(n int) Wait {
	if s.initial == 0 {
		return Wait{} // and not 0 * Inf, for a large n
	}
	growth := 1.0
	switch s.strategy {
	case Linear:
		growth = float64(max(n, 1))
	case Exponential:
		growth = math.Pow(s.multiplier, float64(max(n, 1)-1))
	case Constant:
	}
	d := capped(float64(s.initial)*growth, s.maxDelay)
	if s.jitter == FullJitter {
		return Wait{Nominal: d, Max: d}
	}
	return Wait{d, capped(float64(d)*(1-s.jitter), d), max(d, capped(float64(d)*(1+s.jitter), s.maxDelay))}
}

// capped compares before it converts, so that no value can overflow.
func capped(nanoseconds float64, limit time.Duration) time.Duration {
	if nanoseconds >= float64(limit) {
		return limit
	}
	return min(time.Duration(math.Round(nanoseconds)), limit)
}
