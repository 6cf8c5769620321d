package queue

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// tellOf gives the queue notices, whose attempts the test answers like any others.
func (r *rig) tellOf(events ...Event) {
	notices := *r.queue
	notices.Name, notices.MaxPending = "q.notify", 1
	r.queue.Notices = &Notices{Queue: &notices, Events: events, Wanted: func(n *Request) bool { return n.Vars["silent"] == "" }, Stored: func() {}}
}

func (r *rig) serveWithNotices() {
	r.Serve(map[string]*Queue{"q": r.queue, "q.notify": r.queue.Notices.Queue})
}

func TestANoticeHasTheEventAndNothingOfTheRequestButItsVars(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.tellOf(EventDead, EventPaused)
		r.serveWithNotices()
		end := func(status int, vars map[string]string) *Delivery {
			request := &Request{
				Method: "PUT", URI: "/private", Host: "private", Header: map[string][]string{"Authorization": {"private"}}, Content: strings.NewReader("a"),
				Vars: vars, Placeholders: map[string]string{"secret": "private"}, NoticePlaceholders: map[string]string{"url": "theirs"},
			}
			d, _, err := r.Accept(t.Context(), r.queue, request, Keys{Group: "<!channel>`\n", Labels: map[string]string{"event": "evt_1"}})
			require.NoError(t, err)
			r.next("a").answer <- status
			return d
		}
		r.await(end(200, nil).ID, Delivered)
		r.await(end(400, map[string]string{"silent": "yes"}).ID, Dead)
		assert.Zero(t, r.rows(`retry_deliveries WHERE queue = 'q.notify'`))

		id := end(400, map[string]string{"team": "red"}).ID
		notice := <-r.attempts
		assert.JSONEq(t, `{"event": "dead", "queue": "q", "id": "`+id+`", "group": "<!channel>\u0060\n", "labels": {"event": "evt_1"}, "attempts": 1,
			"last_status": 400, "reason": "no_match",
			"text": "The queue q has given up on `+id+` for \u0060\ufffd!channel\ufffd\ufffd\ufffd\u0060 (no_match, attempts: 1, last status: 400)."}`, notice.body)
		assert.Equal(t, "POST / red", notice.Method+" "+notice.Host+notice.URI+" "+notice.Vars["team"]+notice.Header.Get("Authorization"))
		assert.Equal(t, map[string]string{"url": "theirs"}, notice.Placeholders)

		end(410, nil) // The queue of notices is full, and takes this one all the same.
		paused := <-r.attempts
		assert.Equal(t, `["paused","pause_on",410]`, gjson.Get(paused.body, "[event,reason,last_status]").Raw)
		notice.answer <- 400
		paused.answer <- 200
		r.eventually(func() bool { return r.rows(`retry_deliveries WHERE queue = 'q.notify' AND ended_at IS NOT NULL`) == 2 }, "both have ended")
		assert.Equal(t, 2, r.rows(`retry_deliveries WHERE queue = 'q.notify'`), "a notice that dies has no notice")
	})
}

func TestADeliveryThatCannotBeReadHasItsNoticeToo(t *testing.T) {
	r := newRig(t, storetest.SQLite(t))
	r.tellOf(EventDead)
	r.queue.Notices.Wanted = func(*Request) bool { return false }
	id := r.accept("a", "")
	r.exec(`UPDATE retry_requests SET sealed = substr(sealed, 1, 9)`)
	r.serveWithNotices()
	r.await(id, Dead)
	require.Equal(t, 1, r.rows(`retry_deliveries WHERE queue = 'q.notify'`))
	assert.Equal(t, `["unreadable",null,{}]`, gjson.Get((<-r.attempts).body, "[reason,last_status,labels]").Raw)
}
