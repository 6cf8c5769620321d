package queue

import "time"

// forEachQueue runs a chore that may read much on every served queue, until the store closes. After a run that has worked, the
// queue rests for as long as pause says, given the number of those runs. After a failure it rests for a second, and a reload ends the rest.
func (e *Engine) forEachQueue(chore func(*Queue) error, pause func(q *Queue, runs int) time.Duration) {
	type timetable struct {
		runs int
		left time.Duration
	}
	var known map[*Queue]timetable
	e.store.Every(time.Second, func() {
		served := map[*Queue]timetable{}
		for _, q := range e.dispatcher.queues() {
			t := known[q]
			t.left -= time.Second
			if t.left <= 0 && chore(q) == nil {
				t = timetable{t.runs + 1, pause(q, t.runs+1)}
			}
			served[q] = t
		}
		known = served
	})
}
