// Package credential chooses the key or token of each attempt, and says what follows an answer that blames it.
//
// A [Source] is a [Pool] of keys or a [Token]. A request begins a [Session] there, takes a [Grant] from that for
// each attempt, and reports the answer. The package cannot move, since the released transport.Config names it.
package credential

import (
	"context"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Source is the credentials of one transport. It is safe for concurrent use.
type Source interface {
	Begin(Caller) Session
	// MaxWait bounds all that one request waits for a key.
	MaxWait() time.Duration
	// RestsUntil is when the first key comes free, if all are resting. Otherwise it is zero.
	RestsUntil() time.Time
	Status() []Status
}

// Caller is what the choice of a key depends on.
type Caller struct {
	StickBy        string
	IdempotencyKey string
	// SafeOnlyByKey says that nothing but its idempotency key makes the request safe to repeat. Another account does not know that key.
	SafeOnlyByKey bool
	// Trail, if set, outlasts the request, as a queue's delivery does.
	Trail *outcome.KeyTrail
	// CannotMove keeps the request from trying out a key that may be dead.
	CannotMove bool
	// HealthCheck says that the answers prove nothing about a key, since the path may not check it at all.
	HealthCheck bool
}

// Session is one request's use of a source. One goroutine at a time uses it.
type Session interface {
	// Take never waits. If no key is free, it gives the one that comes free first.
	Take() *Grant
	// Report is called once for each attempt that came to an outcome.
	Report(*Grant, Answer) Advice
	// Close says that the request has its outcome.
	Close()
	// Reopen goes on with the same account, to get the rest of a download.
	Reopen()
}

// Answer is what became of an attempt.
type Answer struct {
	Served     bool // it was a success
	MayHaveRun bool

	// The others are set only with a fault.
	Fault    policy.CredentialFault
	Hint     time.Duration
	Denied   bool          // a deny matched, so no wait would help this request
	MayMove  bool          // the request could be sent again now
	MayRetry bool          // its policy would retry a 429
	Waited   time.Duration // for a key, so far
	TimeLeft time.Duration // for any wait, by its other clocks
}

// Advice is what follows an answer. The zero value leaves that to the policies.
type Advice struct {
	Next Next
	Wait time.Duration // before a retry
	// Hint is how long it is until the pool has a key for any request. It replaces the answer's own, which is about one key.
	Hint time.Duration
	// Throttled says that a key which is alive has only asked the request to wait, whatever the last answer was.
	Throttled bool
}

// Next is a request's next step.
type Next int

// The steps.
const (
	ByPolicy Next = iota
	Move          // at once to another credential, at no cost in attempts or budget
	Retry         // when the first key comes free
	GiveUp
)

// Header is where an API reads a credential.
type Header struct {
	Name   string // in its canonical form
	Prefix string // a word such as Bearer, or empty
}

func (h Header) line(secret string) []string {
	if h.Prefix != "" {
		secret = h.Prefix + " " + secret
	}
	return []string{secret}
}

// clientHeaders are those in which clients send credentials of their own.
var clientHeaders = [...]string{"Authorization", "X-Api-Key", "X-Goog-Api-Key"}

// Grant is the credential of one attempt.
type Grant struct {
	Name string

	header string
	line   []string

	// These are of a key.
	key    *poolKey
	number uint64
	found  outlook // how the key stood when it was taken
	probe  bool

	// These are of a token.
	token *issuedToken
	fetch *fetch // the one that the attempt must wait for, or nil
}

// Pending reports that Await must come before the attempt. A nil grant is not pending.
func (g *Grant) Pending() bool { return g != nil && g.fetch != nil }

// Await waits for a token that is being fetched. Its error holds no secret.
func (g *Grant) Await(ctx context.Context) error {
	select {
	case <-g.fetch.done:
	case <-ctx.Done():
		return errTokenLate
	}
	if g.fetch.err == nil {
		g.token, g.line = g.fetch.token, g.fetch.token.line
	}
	return g.fetch.err
}

// Apply puts the credential in place of any that the client has sent. The header must be the attempt's own copy.
func (g *Grant) Apply(header http.Header) {
	for _, name := range clientHeaders {
		delete(header, name)
	}
	header[g.header] = g.line
}

// State is how a credential stands.
type State string

// The states.
const (
	Ready   State = "ready"
	Resting State = "resting" // it has met a rate limit
	Out     State = "out"     // it seems dead, and has served no request since
)

// Status is one credential at one moment.
type Status struct {
	Name               string
	State              State
	Left               time.Duration // of its rest, or until it gets its next request while it is out
	Requests, Refusals int64
	// Counts is the same for all sources that share this credential, and so its counts.
	Counts *Counts
}

// Listener is told what an operator should know. Its methods must be quick.
type Listener interface {
	KeyOut(name string, why policy.CredentialFault, lasts time.Duration)
	KeyBack(name string)
	// TokenFetched has an error, without any secret, if the fetch failed. A lifetime of 0 is unknown.
	TokenFetched(lifetime time.Duration, err error)
}
