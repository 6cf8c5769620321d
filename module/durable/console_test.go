package durable_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

const asAnn = "Remote-User: ann"

func (p proxy) page(query string, header ...string) caddytest.Reply {
	return caddytest.Send(p.t, client, http.MethodGet, p.URL+"/ops/?"+query, nil, header...)
}

func (p proxy) submit(query, form string, header ...string) caddytest.Reply {
	return p.post("/ops/?"+query, form, append(header, "Content-Type: application/x-www-form-urlencoded")...)
}

func TestTheConsoleIsOnlyForItsUsersOnItsOwnSite(t *testing.T) {
	t.Parallel()
	site := func(options string) string {
		return lines("retry_queue q {; deliver {; respond 400; }; }; retry_console /ops/* {; allow ann; user {header.Remote-User}; %s; }", options)
	}
	p := start(t, "", site(""))
	id := p.enqueue("/", "")
	p.await(id, "state", "dead")
	purge := fmt.Sprint("action=purge&counted=", time.Now().Add(time.Hour).UnixMilli())

	for _, header := range [][]string{nil, {"Remote-User: Ann"}, {"Remote-User: <b>ann"}, {"Remote-User: bob", asAnn}} {
		page := p.page("queue=q", header...)
		assert.Equal(t, http.StatusForbidden, page.Status)
		assert.Contains(t, page.Body, "basic_auth")
		assert.NotContains(t, page.Body, id)
		assert.NotContains(t, page.Body, "<b>ann")
		assert.Equal(t, http.StatusForbidden, p.submit("queue=q&state=dead", purge, header...).Status)
	}
	for _, header := range []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: http://other.test"} {
		assert.Equal(t, http.StatusForbidden, p.submit("queue=q&state=dead", purge, asAnn, header).Status, header)
	}
	assert.Equal(t, http.StatusBadRequest, p.page("queue=q&state=dead&"+purge, asAnn).Status)
	assert.Equal(t, http.StatusBadRequest, p.submit("queue=q", purge, asAnn).Status, "it has no filter")
	assert.Equal(t, http.StatusBadRequest, p.submit("queue=q&state=dead", "action=purge", asAnn).Status, "it has had no confirmation")
	assert.Equal(t, http.StatusMethodNotAllowed, caddytest.Send(t, client, http.MethodDelete, p.URL+"/ops/", nil, asAnn).Status)
	assert.Equal(t, http.StatusNotFound, p.page("queue=typo", asAnn).Status)
	assert.InDelta(t, 11, p.Metric("caddy_retry_console_refused_total"), 0)

	page := p.page("queue=q", asAnn)
	assert.Regexp(t, `^default-src 'none'; style-src 'sha256-[^']+'; script-src 'sha256-[^']+';.* frame-ancestors 'none'`, page.Header.Get("Content-Security-Policy"))
	assert.Equal(t, "no-store", page.Header.Get("Cache-Control"))
	assert.Contains(t, p.page("queue=q&id="+id, asAnn).Body, "add <code>show_content</code>")

	p.load("", site("read_only"))
	for _, query := range []string{"", "queue=q&state=dead", "queue=q&id=" + id, "queue=q&state=dead&confirm=purge"} {
		page := p.page(query, asAnn)
		assert.Equal(t, http.StatusOK, page.Status)
		assert.NotContains(t, page.Body, `name="action"`)
	}
	assert.Equal(t, http.StatusForbidden, p.submit("queue=q&state=dead", purge, asAnn).Status)
	assert.Equal(t, []string{id}, p.listed(""))
}

func TestTheConsoleSortsAfterAuthenticationAndBeforeWhatAnswers(t *testing.T) {
	t.Parallel()
	auth := caddytest.StartUpstream(t, answer(200, "", "Remote-User: bob"))
	p := start(t, "", lines("respond other; retry_console {; allow ann; user {header.Remote-User}; }; route {; forward_auth %s {; uri /; copy_headers Remote-User; }; }", auth.Addr))
	page := p.page("", asAnn)
	assert.Equal(t, http.StatusForbidden, page.Status)
	assert.Contains(t, page.Body, "bob")
}

func TestAnOldPageRepeatsNothingThatAColleagueHasMended(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Drop, ok)
	p := start(t, "", lines(consoleSite+"handle /pay {; %s; }", dedupeTo(u.Addr, ""))+queueTo(u.Addr, "max_attempts 1"))
	id := p.enqueue("/hook", "")
	p.await(id, "state", "dead")
	assert.Equal(t, "?done=redeliver&id="+id+"&queue=q", p.submit("queue=q&id="+id, "action=redeliver&seen=dead", asAnn).Header.Get("Location"))
	p.await(id, "state", "delivered")
	assert.Equal(t, http.StatusConflict, p.submit("queue=q&id="+id, "action=redeliver&seen=dead", asAnn).Status)

	p.post("/pay", "", key)
	ofKey := "keys=default&id=" + p.post("/pay", "", key).Header.Get("Retry-Key-Id")
	assert.Equal(t, http.StatusSeeOther, p.submit(ofKey, "action=settle&status=201", asAnn).Status)
	assert.Equal(t, http.StatusConflict, p.submit(ofKey, "action=free", asAnn).Status)
	assert.Equal(t, "201", summary(p.post("/pay", "", key)))
	assert.Equal(t, "ann", p.Await("an operator's action has failed", 2)[1].Get("user").Str)
}

func TestAConsoleOfItsOwnServesTheStoreOfOthers(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, caddytest.Drop)
		worker := start(t, storeAt(at, "secret s"), lines("handle /pay {; %s; }", dedupeTo(u.Addr, ""))+queueTo(u.Addr, "max_attempts 1"))
		var ids []string
		for range 101 {
			ids = append(ids, worker.enqueue("/", ""))
		}
		worker.post("/pay", "", key)
		ofKey := "keys=default&id=" + worker.post("/pay", "", key).Header.Get("Retry-Key-Id")

		p := start(t, storeAt(at, "secret s"), lines(consoleSite))
		newest := p.page("queue=q", asAnn).Body
		assert.Less(t, strings.Index(newest, ids[100]), strings.Index(newest, ids[1]))
		assert.NotContains(t, newest, ids[0])
		assert.Contains(t, newest, `href="?after=2&amp;queue=q"`)
		assert.Contains(t, p.page("after=2&queue=q", asAnn).Body, ids[0])
		assert.Equal(t, http.StatusSeeOther, p.submit(ofKey, "action=settle&status=201&body=made", asAnn).Status)
		assert.Equal(t, "201 made", summary(worker.post("/pay", "", key)))
	})
}

func TestTheOverviewShowsTheUpstreamsWhileTheStoreIsAway(t *testing.T) {
	t.Parallel()
	server, u := storetest.OwnServer(t), caddytest.StartUpstream(t, ok)
	p := start(t, "retry_store postgres "+server.URL("postgres"), lines(consoleSite+"retry_dedupe; reverse_proxy %s {; transport retry; }", u.Addr))
	p.Call("GET", "/")
	require.NoError(t, server.Crash())
	page := p.page("", asAnn)
	assert.Equal(t, http.StatusOK, page.Status)
	assert.Contains(t, page.Body, u.Addr)
	assert.Contains(t, page.Body, "The store has")
	assert.Equal(t, http.StatusServiceUnavailable, p.page("keys=default", asAnn).Status)
}
