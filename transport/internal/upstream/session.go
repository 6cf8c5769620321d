package upstream

import "github.com/caddy-retry/caddy-retry/internal/credential"

// session is what a control keeps for one request. The zero value is that of a transport without such a control.
type session struct {
	credential.Session
	step int // of the control

	next       credential.Next // after the latest attempt
	credential string          // the name of the latest
	moves      int
}

func (c *Controls) begin(caller credential.Caller) session {
	for i, control := range c.steps {
		if s := control.begin(caller); s != nil {
			return session{Session: s, step: i}
		}
	}
	return session{}
}

func (s *session) take() *credential.Grant {
	if s.Session == nil {
		return nil
	}
	if s.isMoving() {
		s.moves++
	}
	g := s.Take()
	s.next, s.credential = credential.ByPolicy, g.Name
	return g
}

func (s *session) report(g *credential.Grant, a credential.Answer) (advice credential.Advice) {
	if g != nil {
		advice = s.Report(g, a)
	}
	s.next = advice.Next
	return advice
}

func (s *session) isMoving() bool { return s.next == credential.Move }

// staysAtUpstream reports that the next attempt is due to a credential, which another upstream would not mend.
func (s *session) staysAtUpstream() bool {
	return s.next == credential.Move || s.next == credential.Retry
}

func (s *session) close() {
	if s.Session != nil {
		s.Close()
	}
}

func (s *session) reopen() {
	if s.Session != nil {
		s.next = credential.ByPolicy
		s.Reopen()
	}
}
