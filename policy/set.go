package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddy-retry/caddy-retry/policy/internal/rule"
)

const defaultName = "default"

// Config describes a [Set]. The zero value gives the default policy alone.
type Config struct {
	// Name is input.component in rules. Default: "default".
	Name string
	// Tags and Labels are what `match` in a policy file selects on.
	Tags   []string
	Labels map[string]string

	// Status and Errors select the failures of the default policy. Nil means 408, 429, 502, 503
	// and 504, and every kind but certificate and other. An empty list means none.
	Status []StatusRange
	Errors []Kind
	// Settings hold for the default policy, fill what each of Policies leaves unset, and override
	// those of Presets. Policies in Dir do not see them.
	Settings Settings

	// The first of Policies, Dir, Presets and the default policy to match is chosen.
	Policies []Policy
	Dir      string
	Presets  []string

	// Prelude is a CEL expression over input that is true for an event that is not content yet.
	// Presets and policy files may bring more.
	Prelude string

	// AssumeIdempotent adds to the methods that are always safe to repeat.
	AssumeIdempotent []string
	// IdempotencyHeaders make a request safe to repeat when one is not empty.
	// Nil means Idempotency-Key and X-Idempotency-Key. An empty list means none.
	IdempotencyHeaders []string

	Credentials Credentials
}

// Set is the compiled policies of one transport. It is safe for concurrent use.
type Set struct {
	name       string
	denies     []*matcher
	retries    []*matcher // in order of choice; the last is the default policy
	claimers   []*matcher // the retries, and the deny for an invalid credential
	unselected []*matcher // from files, with a `match` that does not hold here
	preludes   []*matcher // those with a prelude rule
	vouchers   []*matcher // the presets' policies and denies whose match means "not carried out"
	doubters   []*matcher // their other denies for a 429, after which a part may have been carried out
	hintless   []*matcher // their denies whose match means that no wait helps, whatever the headers say

	refilling   refilling
	credentials credentialRules

	lowStatus  []StatusRange // where a status below 400 can be a failure
	idempotent []string
	keyHeaders []string
}

// New compiles c, reading c.Dir if it is set. It reports every fault that it finds.
func New(c Config) (*Set, error) {
	s := &Set{
		name:       cmp.Or(c.Name, defaultName),
		idempotent: []string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"},
		keyHeaders: []string{"Idempotency-Key", "X-Idempotency-Key"},

		credentials: credentialRules{Credentials: c.Credentials},
	}
	matchers, err := c.matchers()
	faults := []error{err}
	if c.Prelude != "" {
		prelude, err := rule.Compile(c.Prelude)
		if err != nil {
			faults = append(faults, fmt.Errorf("prelude: %w", err))
		}
		s.preludes = []*matcher{{name: "stream", events: []event{{httpType, wildcard}}, prelude: prelude}}
	}
	s.refilling = refilling{openAI: c.hasPreset("openai"), anthropic: c.hasPreset("anthropic")}
	if c.Credentials.Invalid != "" {
		faults = append(faults, s.addInvalid(c.Credentials))
	}
	for _, method := range c.AssumeIdempotent {
		if method == wildcard {
			faults = append(faults, errors.New("a * is not a method; name each one, such as POST"))
		}
		faults = append(faults, checkMethod(method))
		s.idempotent = append(s.idempotent, strings.ToUpper(method))
	}
	if c.IdempotencyHeaders != nil {
		s.keyHeaders = nil
		for _, name := range c.IdempotencyHeaders {
			s.keyHeaders = append(s.keyHeaders, http.CanonicalHeaderKey(name))
		}
	}
	taken := map[string]*matcher{}
	for _, m := range matchers {
		if first, ok := taken[m.name]; ok {
			faults = append(faults, fmt.Errorf("%s: duplicate policy name %q, also used by %s", m.source, m.name, first.source))
		}
		taken[m.name] = m
		s.add(m, m.appliesTo(c.Tags, c.Labels))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	return s, nil
}

func (c Config) hasPreset(name string) bool {
	return slices.ContainsFunc(c.Presets, func(given string) bool { return strings.EqualFold(given, name) })
}

// matchers gathers the policies of every source, in order of choice, each with what it inherits.
func (c Config) matchers() ([]*matcher, error) {
	var all []*matcher
	var faults []error
	for _, p := range c.Policies {
		m, err := p.compile()
		if p.Name == "" {
			faults = append(faults, errors.New("a policy needs a name"))
		} else if err != nil {
			faults = append(faults, fmt.Errorf("policy %s: %w", p.Name, err))
		}
		m.source, m.settings = "the configuration", m.settings.over(c.Settings)
		all = append(all, m)
	}
	if c.Dir != "" {
		fromFiles, err := loadDir(c.Dir)
		all, faults = append(all, fromFiles...), append(faults, err)
	}
	for _, name := range c.Presets {
		preset, err := loadPreset(name)
		for _, m := range preset {
			m.origin, m.settings = fromPreset, c.Settings.over(m.settings)
		}
		all, faults = append(all, preset...), append(faults, err)
	}

	fallback := Policy{Name: defaultName, Status: c.Status, Errors: c.Errors, Settings: c.Settings}
	if fallback.Status == nil {
		fallback.Status = []StatusRange{{408, 408}, {429, 429}, {502, 504}}
	}
	if fallback.Errors == nil {
		fallback.Errors = []Kind{KindRefused, KindDNS, KindTLS, KindReset, KindTimeout, KindTruncated}
	}
	m, err := fallback.compile()
	m.origin, m.source = fromDefault, "the default policy"
	return append(all, m), errors.Join(append(faults, err)...)
}

func (s *Set) add(m *matcher, selected bool) {
	if selected && m.prelude != nil {
		s.preludes = append(s.preludes, m)
	}
	if selected {
		s.credentials.add(m)
	}
	if m.origin == fromPreset && m.names(post) {
		s.vouchers = append(s.vouchers, m)
	} else if m.origin == fromPreset && m.deny && HasStatus(m.status, http.StatusTooManyRequests) {
		s.doubters = append(s.doubters, m)
	}
	if m.origin == fromPreset && m.name == tooLargeDeny {
		s.hintless = append(s.hintless, m)
	}
	switch {
	case !selected:
		s.unselected = append(s.unselected, m)
	case m.deny:
		s.denies = append(s.denies, m)
	default:
		m.schedule = m.settings.schedule()
		s.retries = append(s.retries, m)
		s.claim(m)
	}
}

func (s *Set) addInvalid(c Credentials) error {
	m, err := c.matcher()
	if err == nil {
		s.add(m, true)
		s.claim(m)
	}
	return err
}

// claim lets m make a failure of an answer with a status below 400 that it lists.
func (s *Set) claim(m *matcher) {
	s.claimers = append(s.claimers, m)
	for _, r := range m.status {
		if r.Low < http.StatusBadRequest {
			s.lowStatus = append(s.lowStatus, r)
		}
	}
}

func (s *Set) defaultPolicy() *matcher { return s.retries[len(s.retries)-1] }

// MayFail reports whether a response with this status needs a decision. If not, it is a success.
func (s *Set) MayFail(status int) bool {
	return status >= http.StatusBadRequest || HasStatus(s.lowStatus, status)
}

// Idempotent reports whether req is safe to repeat after any failure, by its method or its key.
func (s *Set) Idempotent(req *http.Request) bool {
	return slices.Contains(s.idempotent, methodOf(req)) || hasAny(req.Header, s.keyHeaders)
}

// IdempotencyKey returns the first key that req has in one of the idempotency headers, or "".
func (s *Set) IdempotencyKey(req *http.Request) string { return firstValue(req.Header, s.keyHeaders) }

// MayRepeat reports whether req could be repeated after some failure that an upstream has seen.
// Its method does not rule that out, because the upstream may ask for a retry of any request.
func (s *Set) MayRepeat(req *http.Request) bool {
	e := eventOf(req)
	return slices.ContainsFunc(s.retries, func(m *matcher) bool { return m.schedule.maxAttempts > 1 && m.selects(e) })
}

// NonHTTP lists the policies that select no HTTP event, which only [Do] can use.
func (s *Set) NonHTTP() []string {
	var names []string
	for _, m := range slices.Concat(s.denies, s.retries) {
		if !slices.ContainsFunc(m.events, func(e event) bool { return e.typ == httpType }) {
			names = append(names, m.name)
		}
	}
	return names
}

func methodOf(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }

func eventOf(req *http.Request) event { return event{httpType, strings.ToLower(methodOf(req))} }
