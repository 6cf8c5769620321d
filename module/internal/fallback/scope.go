package fallback

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
)

const (
	targetPlaceholder = "http.retry_fallback.target"
	uuidPlaceholder   = "http.request.uuid"

	// routeGroups holds the groups of routes, such as handle blocks, of which one has run.
	routeGroups = caddy.CtxKey("route_group")
)

// scope is the context of a request at one target. It has its own copy of all that handlers change,
// so that nothing of a failed target is left. The routes outside see only the scope that answered.
type scope struct {
	context.Context
	outer    context.Context
	target   *target
	next     caddyhttp.Handler // for a request that the target's routes do not answer
	req      *http.Request
	url      url.URL
	w        http.ResponseWriter
	vars     map[string]any
	groups   map[string]struct{}
	replacer *caddy.Replacer
	// inherited is a copy, which lacks what publish adds. With that, the two would ask each other without end.
	inherited caddy.Replacer

	mu     sync.Mutex
	mirror *http.Request   // made on first use, as are
	about  *caddy.Replacer // the placeholders that describe it
}

func (s *scope) Value(key any) any {
	switch key {
	case caddy.ReplacerCtxKey:
		return s.replacer
	case caddyhttp.VarsCtxKey:
		return s.vars
	case s.target:
		return s.next
	case routeGroups:
		return s.groups
	}
	return s.Context.Value(key)
}

// open returns the target's own copy of r. Its context gains what is put into s.Context later.
func (s *scope) open(r *http.Request, w http.ResponseWriter, t *target, next caddyhttp.Handler) *http.Request {
	s.Context, s.outer, s.w, s.target, s.next = r.Context(), r.Context(), w, t, next
	s.vars = maps.Clone(s.outerVars())
	// A request that falls through the target must not enter a sibling of the handle block that it is in.
	s.groups = maps.Clone(s.outer.Value(routeGroups).(map[string]struct{}))
	s.inherited, s.replacer = *replacers.From(s.outer), caddy.NewReplacer()
	s.replacer.Map(s.placeholder)

	s.req, s.url = r.WithContext(s), *r.URL
	s.req.URL, s.req.Header = &s.url, r.Header.Clone()
	return s.req
}

func (s *scope) placeholder(key string) (any, bool) {
	switch {
	case key == targetPlaceholder:
		return s.target.name, true
	case key == uuidPlaceholder: // made on first use, and the same at every target
	case strings.HasPrefix(key, "http.request."), strings.HasPrefix(key, "http.vars."), strings.HasPrefix(key, "http.response."):
		if value, ok := s.describe(key); ok {
			return value, true
		}
	}
	return withoutFiles(&s.inherited, key)
}

// describe has Caddy's placeholders follow the target's request. Caddy binds them only to a request of its
// own making, which costs more than all else here, so that is done on demand and then kept in step.
func (s *scope) describe(key string) (any, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.about == nil {
		s.about = caddy.NewEmptyReplacer()
		s.mirror = caddyhttp.PrepareRequest(s.req, s.about, s.w, nil)
	}
	*s.mirror = *s.req
	value, ok := s.about.Get(key)
	if strings.HasPrefix(key, "http.request.body") { // reading it leaves a new body
		s.req.Body = s.mirror.Body
	}
	return value, ok
}

// withoutFiles leaves {file.*} to the replacer that was asked, from which a handler may have removed it.
func withoutFiles(r *caddy.Replacer, key string) (any, bool) {
	if strings.HasPrefix(key, "file.") {
		return nil, false
	}
	return r.Get(key)
}

func (s *scope) outerVars() map[string]any {
	return s.outer.Value(caddyhttp.VarsCtxKey).(map[string]any)
}

func (s *scope) expand(text string) string { return s.replacer.ReplaceKnown(text, "") }

// publish shows the target's placeholders and variables to the routes outside, the error routes and the access log.
func (s *scope) publish() {
	replacers.From(s.outer).Map(func(key string) (any, bool) { return withoutFiles(s.replacer, key) })
	s.publishVars()
}

func (s *scope) publishVars() { maps.Copy(s.outerVars(), s.vars) }
