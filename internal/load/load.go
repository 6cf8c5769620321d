// Package load is the words in which the load controls tell the module of their state.
package load

import "time"

// MaxLimits is the most that one transport can have.
const MaxLimits = 8

// Control names one that can hold a request.
type Control string

// The controls, as the configuration calls them.
const (
	Breaker     Control = "breaker"
	Cooldown    Control = "cooldown"
	Limit       Control = "limit"
	Credentials Control = "credentials"
)

// State is what a control is doing at one upstream.
type State string

// The states. Every control can be calm; each of the others belongs to one.
const (
	Calm       State = ""
	Open       State = "open"       // a breaker holds all but its probes
	Recovering State = "recovering" // a breaker lets its waiters go
	Paused     State = "paused"     // a cool-down holds all but its probes
	Pacing     State = "pacing"     // a cool-down spaces requests out
	Resting    State = "resting"    // every key of a pool has met its limit
	Holding    State = "holding"    // a limit has made requests wait
)

// Subject is one control at one upstream.
type Subject struct {
	Control  Control
	Upstream string
	KeyHash  string // empty without a key
	Limit    string // which of several, such as "20/s"
}

// Change is a step from one state to another.
type Change struct {
	Subject
	From, To State
	After    time.Duration // how long From lasted, unless it is Calm
	Waiting  int
}

// Status is a subject at one moment.
type Status struct {
	Subject
	State   State
	Waiting int
	Use     // of a limit
	// For a shared limit, one of these is set.
	Fleet *Use // of all instances, this one included
	Part  int  // While the store is away, this instance keeps to one of so many parts.
}

// Use is how much of a limit is taken up.
type Use struct {
	InWindow, InFlight int
	Used               float64 // the larger of those, as a share of what it allows
}

// Listener is told what the controls do. Its methods must be quick.
type Listener interface {
	ControlChanged(Change)
	// TableFull says that a control has no room for another upstream or key.
	TableFull(Control)
	// SharingChanged says that a shared limit has lost its store, and keeps to one of so many parts. With a nil error the store is back.
	SharingChanged(limit string, parts int, err error)
}
