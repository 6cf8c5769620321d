// Package fleet divides a limit among the instances that share it.
//
// A limit consists of places and slots. An attempt takes up a place for one window, and a slot until it ends. The [Ledger] lends
// these to instances, which use them again and again without asking, and give them back only when they are free. Since the ledger
// never lends more than there is, the instances together never pass the limit.
package fleet

import (
	"context"
	"errors"
	"time"
)

// Validity is how long an instance may use a grant, from the moment at which it asked for it.
const Validity = 3 * time.Second

// ErrClosed says that this process has no store open, so that it is no use to ask again unless a request comes.
var ErrClosed = errors.New("the store is not open")

// Ledger is the record of one limit that all instances share.
type Ledger interface {
	// Exchange answers each claim, in one transaction.
	Exchange(context.Context, Capacity, []Claim) ([]LimitGrant, error)
	// Uses lists what the holders have last said that they use.
	Uses(context.Context, Capacity) ([]Usage, error)
	// Instances is how many were alive, this one included, when the store was last heard from.
	Instances() int
}

// Capacity is a limit. Zero leaves out its places or its slots.
type Capacity struct {
	Places, Slots int
	Window        time.Duration
}

// Scope is what a limit is counted for.
type Scope struct {
	Upstream string `json:"upstream"`
	KeyHash  string `json:"key_hash,omitempty"`
}

// Departure is attempts that leave the window together.
type Departure struct {
	After time.Duration `json:"after"`
	N     int           `json:"n"`
}

// Claim is what one instance uses and wants of one quota.
type Claim struct {
	Scope
	Holder        string // It is unique, and the same in all claims that concern the same attempts.
	Places, Slots Demand
	Departures    []Departure // of its attempts that are in the window, the earliest first
	InFlight      int
	// Last says that the holder starts no more attempts without a new claim, so its places come free by its departures.
	Last bool
}

// Demand is a claim to places or to slots.
type Demand struct {
	Keep  int // is in use, or may come into use before the answer arrives
	Need  int // is in use, or wanted by requests
	Spare int // is welcome besides, if there is plenty
	// Expect is what it is likely to need soon, if that is more. The others leave that free, up to its fair share.
	Expect int
}

// LimitGrant is the answer to a claim.
type LimitGrant struct {
	Places, Slots Portion
	Others        []Departure // of the other holders' attempts, the earliest first
}

// Portion is a grant of places or of slots.
type Portion struct {
	Allowed int // is how many may be in use
	Spare   int // is how many of those are beyond the need
	Held    int // is how many the others cannot have. It exceeds Allowed while the holder has some to give back.
}

// Usage is one holder's attempts.
type Usage struct {
	Scope
	Holder             string
	InWindow, InFlight int
}
