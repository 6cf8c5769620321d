package pace

import "time"

// Every number by which the cool-down decides. The simulator's scenarios are the reason for each.
const (
	// What counts as evidence.
	round        = time.Second             // a rate is measured and held for this long, which is the window of most limits
	longestRound = 2500 * time.Millisecond // in light traffic, which needs longer to give a sample
	memory       = 10 * time.Second        // the longest stretch that is looked back on
	enough       = 20                      // attempts make a sample,
	few          = 10                      // and fewer than this say nothing
	runLength    = 3                       // rejections in a row make a run,
	runChance    = 1e-4                    // unless chance would bring them about more often than this
	runShare     = 0.05                    // of a round's attempts must be in one before it cuts the rate,
	longRun      = 12                      // or this many
	ownFault     = 3                       // strikes, after which a path's rejections say nothing about the others
	heavyShare   = 0.25                    // is more rejections than staying at a limit explains
	sameFactor   = 1.8                     // times the share of first attempts are rejected in all, when the same requests keep failing

	clearly, certainly = 2, 3 // standard deviations

	// When pacing starts, and when a rate is cut. The shares are of first attempts, beyond the background.
	startShare, startCount = 0.1, 6
	cutShare, cutCount     = 0.02, 2.5 // a sample may hold a part of a rejection

	// The rate.
	headroom       = 1.01 // over what was accepted, without which a backlog could not drain
	slowest        = 0.5  // requests a second
	firstStep      = 0.02 // by which it grows after a round,
	firstGain      = 2    // or by so many requests a second, if that is more,
	boldStep       = 0.25 // up to this
	stepGrowth     = 3.0  // each step is this many times the last,
	waryStepGrowth = 1.5  // or this, once the limit has been met twice,
	lastStep       = 1    // up to this
	spare          = 2    // times the traffic, at which pacing ends

	// Turns.
	catchUp = 10 * time.Millisecond  // timers fire late, which must not lower the rate
	sparse  = 100 * time.Millisecond // turns that are this far apart are kept for a while if nobody uses them
	borrow  = 500 * time.Millisecond // a request that can hardly wait may go this early, since a refusal is worse than a small burst

	// When a pause starts.
	longHint = 3 * time.Second         // A run with such a hint is enough for one.
	drought  = 1200 * time.Millisecond // So is any run, after this long with nothing accepted.
	lull     = 5 * time.Second         // After this long, one rejection is all the evidence there is.
	noHint   = time.Second             // stands in for a hint that is missing or doubted

	// A pause is a guess, so probes test it.
	firstProbe        = 2 * time.Second // and then at gaps that double
	firstAdoptedProbe = 5 * time.Second // the instance that was asked for the pause has the better means to test it
	briefPause        = 6 * time.Second // in light traffic, one of this length is over before a test would be worth a request
	slowProbe         = time.Second     // one that has not been rejected in this time is being served
	distrust          = 5 * time.Minute // of long hints, after one proved too long
	trust             = time.Minute     // in them, after a probe bore one out

	// The climb after a pause.
	climbTick   = 250 * time.Millisecond
	climbGrowth = 4      // at each tick, in case answers are slow
	unbounded   = 4096.0 // a rate at which the limit is taken to have gone
)
