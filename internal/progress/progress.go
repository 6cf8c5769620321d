// Package progress is how far a request has got through its policy, as plain data that can be stored.
// It cannot move, since the released policy.Set.Restore names it.
package progress

import "time"

// Progress is all that a decision needs to know of the attempts so far.
type Progress struct {
	Policy   string    `json:"policy,omitempty"` // the chosen one; empty until a failure has matched
	Attempts int       `json:"attempts"`
	Start    time.Time `json:"start"` // of the first attempt
}
