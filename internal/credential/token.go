package credential

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// TokenName stands for a token wherever a key has its name.
const TokenName = "oauth2"

const (
	fetchTimeout  = 10 * time.Second
	shortestLife  = time.Second // so that an issuer's mistake cannot make every request fetch
	renewalShare  = 0.75        // of its life, after which the next request has a token renewed in the background
	refusalGap    = time.Second // between two fetches that 401s cause
	firstFailGap  = 100 * time.Millisecond
	latestFailGap = time.Second // between fetches that fail; it doubles up to this
)

var errTokenLate = errors.New("no OAuth2 token: its issuer has not answered in time")

// Issuer gets a new token. A lifetime of 0 is unknown. Its error must hold no secret.
type Issuer func(context.Context) (token string, lifetime time.Duration, err error)

// Token is one access token that all requests use, and its renewal.
type Token struct {
	Header   Header
	Issuer   Issuer
	Listener Listener
	State    *TokenState
}

// TokenState is what outlasts a reload. The zero value has no token.
type TokenState struct {
	counts Counts

	mu          sync.Mutex
	current     *issuedToken
	fetch       *fetch        // the one that is under way, or nil
	failGap     time.Duration // 0 unless the latest fetch failed
	afterFail   time.Time     // No fetch starts before this,
	afterRefuse time.Time     // and none that a 401 causes before this.
}

type issuedToken struct {
	line             []string
	renewAt, expires time.Time // zero if the issuer did not say
}

func (t *issuedToken) isValid(now time.Time) bool {
	return t != nil && (t.expires.IsZero() || now.Before(t.expires))
}

type fetch struct {
	done  chan struct{} // closed once one of these is set:
	token *issuedToken
	err   error
}

// grant gives a token other than refused, or else the fetch to wait for. A hedge does not wait, so it has the old token too.
func (t *Token) grant(refused *issuedToken) *Grant {
	s, now := t.State, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	g := &Grant{Name: TokenName, header: t.Header.Name, token: s.current}
	if s.current != nil {
		g.line = s.current.line
	}
	switch {
	case !s.current.isValid(now):
		g.fetch = t.startFetch(now, false)
	case s.current == refused: // Other requests go on with it, since the 401 may be this one's own fault.
		g.fetch = t.startFetch(now, true)
	case !s.current.renewAt.IsZero() && now.After(s.current.renewAt):
		t.startFetch(now, false)
	}
	return g
}

// startFetch joins one that is under way.
func (t *Token) startFetch(now time.Time, refused bool) *fetch {
	s := t.State
	if s.fetch != nil {
		return s.fetch
	}
	delay := max(0, s.afterFail.Sub(now))
	if refused {
		delay = max(delay, s.afterRefuse.Sub(now))
		s.afterRefuse = now.Add(delay + refusalGap)
	}
	s.fetch = &fetch{done: make(chan struct{})}
	go t.run(s.fetch, delay)
	return s.fetch
}

// run belongs to no request, so that one which leaves does not fail the others.
func (t *Token) run(f *fetch, delay time.Duration) {
	defer close(f.done)
	time.Sleep(delay)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	asked := time.Now()
	value, lifetime, err := t.Issuer(ctx)
	t.Listener.TokenFetched(lifetime, err)

	s, now := t.State, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetch = nil
	if err != nil {
		f.err = fmt.Errorf("no OAuth2 token: %w", err)
		s.failGap = min(max(2*s.failGap, firstFailGap), latestFailGap)
		s.afterFail = now.Add(s.failGap)
		return
	}
	f.token = &issuedToken{line: t.Header.line(value)}
	if lifetime != 0 {
		left := max(lifetime-now.Sub(asked), shortestLife)
		f.token.renewAt, f.token.expires = now.Add(time.Duration(renewalShare*float64(left))), now.Add(left)
	}
	s.current, s.failGap = f.token, 0
}

// Begin implements [Source].
func (t *Token) Begin(Caller) Session { return &tokenSession{source: t} }

// MaxWait implements [Source]. The wait for a token is a part of the attempt.
func (*Token) MaxWait() time.Duration { return 0 }

// RestsUntil implements [Source].
func (*Token) RestsUntil() time.Time { return time.Time{} }

// Status implements [Source]. A token is out while it cannot be had or renewed.
func (t *Token) Status() []Status {
	s := t.State
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.counts.status(TokenName)
	if s.failGap > 0 {
		status.State = Out
	}
	return []Status{status}
}

// tokenSession sends a request once more after a 401.
type tokenSession struct {
	source  *Token
	refused *issuedToken // by the latest answer, or nil
}

func (s *tokenSession) Take() *Grant {
	s.source.State.counts.requests.Add(1)
	return s.source.grant(s.refused)
}

func (s *tokenSession) Report(g *Grant, a Answer) Advice {
	if a.Fault == "" {
		if a.MayHaveRun { // The upstream has taken the newer token, which may expire in its turn.
			s.refused = nil
		}
		return Advice{}
	}
	s.source.State.counts.refusals.Add(1)
	again := s.refused != nil && s.refused != g.token
	s.refused = g.token
	if again || !a.MayMove {
		return Advice{}
	}
	return Advice{Next: Move}
}

func (*tokenSession) Close()  {}
func (*tokenSession) Reopen() {}
