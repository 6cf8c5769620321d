// Package streak tells a run of failures that means trouble from one that is chance, or the fault of one path.
package streak

import (
	"math"
	"slices"
	"sort"
)

const (
	memory  = 500 // attempts, for the failure rate
	longest = 256 // of a run that is kept
)

// Streak follows the attempts at one upstream. The zero value has seen none.
//
// A run is in the order of sending. In the order of answers, quick failures among slow successes would
// look like one, and a slow success from before an outage would seem to end it.
type Streak struct {
	Paths

	sent      uint64
	succeeded sentAttempt   // the latest attempt that succeeded
	run       []sentAttempt // the failures after it, in order
	failed    uint64        // the latest failure to be reported

	forgotten uint64  // the latest failure that the run had no room for
	overflow  float64 // how many of those count

	failures, attempts float64 // before the run, fading
	faded              uint64  // the value of sent when those two last faded
}

type sentAttempt struct {
	number uint64
	path   Path
	counts bool // it is a failure that is neither excused nor explained
}

// Next numbers an attempt.
func (s *Streak) Next() uint64 {
	s.sent++
	return s.sent
}

// Ends reports whether the success of an attempt would end a run, because it was sent after every failure.
func (s *Streak) Ends(number uint64) bool {
	return len(s.run) > 0 && number > s.run[len(s.run)-1].number
}

// Succeed notes a success.
func (s *Streak) Succeed(number uint64, path Path) {
	s.count(0, 1)
	s.clear(path)
	if number < s.succeeded.number {
		return
	}
	if s.overflow > 0 { // those that it has overtaken, if they were spread evenly
		passed := s.overflow * min(1, float64(number-s.succeeded.number)/float64(max(s.forgotten, number)-s.succeeded.number))
		s.overflow -= passed
		s.count(passed, passed)
	}
	s.succeeded = sentAttempt{number: number, path: path}
	if len(s.run) == 0 {
		return
	}
	earlier := s.place(number)
	s.strike(pathsOf(s.run[:earlier]) &^ path.bit())
	failures := float64(weight(s.run[:earlier]))
	s.count(failures, failures)
	s.run = slices.Delete(s.run, 0, earlier)
	s.failing = pathsOf(s.run)
}

// Fail notes a failure. One that is excused is no evidence, but leaves no gap in a run either.
func (s *Streak) Fail(number uint64, path Path, excused bool) {
	s.failed = number
	if number < s.succeeded.number {
		s.strike(path.bit() &^ s.succeeded.path.bit())
		if !excused {
			s.count(1, 1)
		}
		return
	}
	s.run = slices.Insert(s.run, s.place(number), sentAttempt{number, path, !excused})
	if len(s.run) > longest {
		s.forgotten, s.overflow = max(s.forgotten, s.run[0].number), s.overflow+float64(weight(s.run[:1]))
		s.run = slices.Delete(s.run, 0, 1)
	}
	s.failing |= path.bit()
}

func (s *Streak) place(number uint64) int {
	return sort.Search(len(s.run), func(i int) bool { return s.run[i].number > number })
}

func pathsOf(run []sentAttempt) (set uint64) {
	for _, a := range run {
		set |= a.path.bit()
	}
	return set
}

func weight(run []sentAttempt) (n int) {
	for _, a := range run {
		if a.counts {
			n++
		}
	}
	return n
}

// Explain takes the run out of the failure rate, since it was no chance.
func (s *Streak) Explain() {
	s.overflow = 0
	for i := range s.run {
		s.run[i].counts = false
	}
}

// count lets the past fade only while attempts go out. Otherwise the slow successes of a burst would wipe out its quick failures.
func (s *Streak) count(failures, attempts float64) {
	const fade = 1 - 1.0/memory
	if s.faded < s.sent {
		s.failures, s.attempts, s.faded = s.failures*fade, s.attempts*fade, s.sent
	}
	s.failures, s.attempts = s.failures+failures, s.attempts+attempts
}

// Rate is the share of failures before the run. An upstream is taken to be good until it shows otherwise.
func (s *Streak) Rate() float64 { return min((s.failures+0.35)/(s.attempts+10), 0.9) }

// Length is the number of failures in the run that count.
func (s *Streak) Length() int { return weight(s.run) }

// Unlikely reports that the latest failure is in a run of at least so many, which the failure rate
// before it would bring about with less than this chance.
func (s *Streak) Unlikely(least int, chance float64) bool {
	latest := s.place(s.failed) - 1
	if latest < 0 || s.failed < s.succeeded.number {
		return false
	}
	// Attempts that were abandoned leave a few gaps. Many gaps are attempts that may yet succeed.
	first, last := latest, latest
	dense := func(first, last int) bool { return s.run[last].number-s.run[first].number <= uint64((last-first)*6/5) }
	for i := latest + 1; i < len(s.run); i++ {
		if dense(first, i) {
			last = i
		}
	}
	for i := latest - 1; i >= 0; i-- {
		if dense(i, last) {
			first = i
		}
	}
	// While successes are slow to come, the failures among the attempts under way tell the rate sooner.
	underWay := float64(first) / float64(s.run[first].number-max(s.succeeded.number, s.forgotten)+10)
	need := max(least, int(math.Ceil(math.Log(chance)/math.Log(max(s.Rate(), min(underWay, 0.9))))))
	return weight(s.run[first:last+1]) >= need
}
