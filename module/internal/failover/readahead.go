package failover

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
)

// mayReadAhead says whether to read the body during a wait, so that HTTP/1 notices a client leaving.
// That would answer an Expect too soon, and take the body from an error route.
func (p *Proxy) mayReadAhead(req *http.Request) bool {
	expect, _ := replacers.From(req.Context()).GetString("http.request.header.Expect")
	return req.ProtoMajor == 1 && expect == "" && !p.bodyWanted && !siteHasErrorRoutes(req)
}

func inSubrouteWithErrors(ctx caddy.Context) bool {
	return slices.ContainsFunc(ctx.Modules(), func(module caddy.Module) bool {
		subroute, ok := module.(*caddyhttp.Subroute)
		return ok && subroute.Errors != nil
	})
}

// hasResponseRoutes reports routes that could take over after a load control's refusal.
func hasResponseRoutes(h *reverseproxy.Handler) bool {
	return slices.ContainsFunc(h.HandleResponse, func(r caddyhttp.ResponseHandler) bool { return len(r.Routes) > 0 })
}

// siteHasErrorRoutes leaves out the routes of other hosts. Any other matcher might depend on the error.
func siteHasErrorRoutes(req *http.Request) bool {
	server, _ := req.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if server == nil || server.Errors == nil {
		return false
	}
	asSent := req.WithContext(req.Context())
	asSent.Host, _ = replacers.From(req.Context()).GetString("http.request.hostport")
	forThisHost := func(set caddyhttp.MatcherSet) bool {
		for _, matcher := range set {
			if hosts, ok := matcher.(*caddyhttp.MatchHost); ok {
				match, err := hosts.MatchWithError(asSent)
				return match || err != nil
			}
		}
		return true
	}
	return slices.ContainsFunc(server.Errors.Routes, func(route caddyhttp.Route) bool {
		return len(route.MatcherSets) == 0 || slices.ContainsFunc(route.MatcherSets, forThisHost)
	})
}
