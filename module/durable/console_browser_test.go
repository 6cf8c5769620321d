package durable_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/browsertest"
	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

// markup would add an element to a page, end a field, or be run by Caddy's templates, if it did not stay text.
const markup = `"></textarea><img src=x onerror=alert(1)>{{env "HOME"}}&amp;`

// consoleSite serves the console under a prefix that it does not know, and behind Caddy's templates.
const consoleSite = "handle_path /ops/* {; templates; retry_console {; allow ann; user {header.Remote-User}; }; }; "

// visitor is ann in her browser. Each page that she comes to is checked.
type visitor struct {
	*browsertest.Browser
	t *testing.T
}

func (p proxy) openConsole() visitor {
	v := visitor{browsertest.Start(p.t, "Remote-User", "ann"), p.t}
	require.Equal(p.t, http.StatusOK, v.Open(p.URL+"/ops/"))
	v.check()
	return v
}

// press expects a page that has each of these texts.
func (v visitor) press(control string, texts ...string) {
	v.t.Helper()
	status := v.Press(control)
	require.Equal(v.t, http.StatusOK, status, v.Text())
	v.check(texts...)
}

func (v visitor) check(texts ...string) {
	v.t.Helper()
	shown := v.Text()
	for _, text := range texts {
		require.Contains(v.t, shown, text)
	}
	backgrounds := map[string]bool{}
	for _, width := range []int64{340, 1280} {
		v.Resize(width, width < 1000)
		faults := browsertest.Evaluate[[]string](v.Browser, `[...document.querySelectorAll("body *")].filter(e =>
			e.matches("img, [onerror]") ||
			e.matches("input:not([type=hidden]), select, textarea") && !e.ariaLabel && !e.labels.length ||
			e.matches("a") && !/^[?#]/.test(e.getAttribute("href")) ||
			e.matches("time") && !e.textContent.endsWith("UTC") ||
			e.matches("main, .card") && e.scrollWidth > e.clientWidth).map(e => e.outerHTML.slice(0, 100))`)
		assert.Empty(v.t, faults, "markup, a field without a label, a link that is not relative, a time without a zone, or too wide for %d", width)
		backgrounds[browsertest.Evaluate[string](v.Browser, `getComputedStyle(document.body).backgroundColor`)] = true
	}
	assert.Len(v.t, backgrounds, 2, "light and dark")
}

func (v visitor) address() string { return browsertest.Evaluate[string](v.Browser, `location.search`) }

func actionsOf(p proxy, user string) (actions []string) {
	for _, entry := range p.Entries("an operator has acted") {
		if action := entry.Get("action").Str; entry.Get("user").Str == user && action != "show_content" {
			actions = append(actions, action)
		}
	}
	return actions
}

func TestSupportFindsAndMendsDeliveriesInTheBrowser(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Drop, answer(400, markup), ok)
	p := start(t, "", lines(consoleSite)+queueTo(u.Addr, "label customer {retry.json.customer}; group_by {retry.json.shop}; show_content"))
	send := func(path, customer, shop string) string {
		body, _ := json.Marshal(map[string]string{"customer": customer, "shop": shop})
		return p.await(p.enqueue(path, string(body), "Note: "+markup), "state", "dead").Get("id").Str
	}
	oddShop := markup + "\r\n" + strings.Repeat("W", 150)
	first, second, bobs := send("/1", markup, oddShop), send("/2", markup, "north"), send("/3", "bob", "north")

	v := p.openConsole()
	v.check("1 thing needs a look", "3 dead", "The whole store", "This instance")
	v.press("q", "3 dead", "Groups in trouble", markup)
	v.press("Pause the group "+markup, "Paused.", "1 paused")
	v.press("All groups", "north")
	v.press("Resume the group", "Resumed.", "Groups of q")
	v.press("Queue q")

	v.Fill("Customer", markup)
	v.Fill("Since", "yesterday")
	assert.Equal(t, http.StatusBadRequest, v.Press("Find"))
	v.check(`since: "yesterday" is not accepted`)
	v.Fill("Since", "1h")
	v.press("Find", first, second, "2 shown")
	assert.Regexp(t, `^\?label=customer%3A[^&]+&queue=q&since=1h$`, v.address())
	found := v.address()

	v.press(first, "Attempt 1: no answer reset", "waited", "Attempt 2: 400 Bad Request", "does not retry this kind", "Latest answer 400 Bad Request "+markup, "Note: "+markup)
	v.press("Cancel it", "The delivery is canceled.", "An operator has canceled it")
	v.press("Redeliver", "The delivery is queued again.")
	p.await(first, "state", "delivered")
	v.press("Look again", "Redelivered,", "Attempt 1: 200 OK", "Delivered.")

	v.Open(p.URL + "/ops/" + found)
	v.press("Pause the queue", "delivers none until it is resumed", "2 shown")
	v.press("Redeliver the dead", "Redeliver 1 delivery?", markup)
	v.press("Redeliver 1 delivery", "1 delivery is queued again.")
	v.press(second, "until somebody resumes its queue")
	v.Open(p.URL + "/ops/" + found)
	v.press("Cancel", "Cancel 1 delivery?")
	v.press("Cancel 1 delivery", "1 delivery is canceled.")
	v.press("Resume the queue", "Resumed.")

	v.press("Purge", "Purge 2 deliveries?", "for good")
	newer := send("/4", markup, "north")
	v.press("Purge 2 deliveries", "2 deliveries are purged.", "1 shown")
	assert.Equal(t, []string{bobs, newer}, p.listed(""), "what came after the question stays")
	v.Fill("Customer", "nobody")
	v.press("Find", "No delivery matches")
	v.Fill("A delivery's id", " "+strings.ToLower(bobs))
	v.press("Open", "Customer bob")

	assert.Equal(t, []string{"pause", "resume", "cancel", "redeliver", "pause", "redeliver", "cancel", "resume", "purge"}, actionsOf(p, "ann"))
	assert.Len(t, u.Hits("/2"), 2)
}

func TestSupportSettlesAndFreesKeysInTheBrowser(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Drop, ok)
	p := start(t, "", lines(consoleSite)+dedupeTo(u.Addr, "name pay; label order {header.Order}"))
	pay := func(path, order string) caddytest.Reply {
		return p.post(path, "", "Idempotency-Key: "+path, "Order: "+order)
	}
	pay("/made", markup)
	pay("/lost", "7")
	made, lost := pay("/made", markup).Header.Get("Retry-Key-Id"), pay("/lost", "7").Header.Get("Retry-Key-Id")

	v := p.openConsole()
	v.press("pay", "2 shown", markup, "no answer came")
	v.Fill("Order", markup)
	v.press("Find", "1 shown")
	v.press(made, markup, "After that, a repeat runs again")
	v.Fill("Status", "201")
	v.Fill("Headers", "\nLocation /charges/7")
	v.Fill("Body", "\n"+markup+"\nend")
	assert.Equal(t, http.StatusBadRequest, v.Press("Settle"))
	v.check("a line has no colon")
	v.Fill("Headers", "\nLocation: /charges/7\n\n")
	v.press("Settle", "The key is settled", "1 shown")
	again := pay("/made", markup)
	assert.Equal(t, []string{"\n" + markup + "\nend", "/charges/7", "text/plain; charset=utf-8"}, []string{again.Body, again.Header.Get("Location"), again.Header.Get("Content-Type")})
	assert.Equal(t, http.StatusCreated, again.Status)

	v.press(lost)
	v.Fill("The upstream has no record", "on")
	v.press("Free the key", "The key is free", "No outcome is unknown")
	assert.Equal(t, "200 ok", summary(pay("/lost", "7")))
	v.Fill("State", "all")
	v.press("Find", "2 shown")
	v.press(made, "there is nothing to do")
	assert.Equal(t, []string{"settle", "free"}, actionsOf(p, "ann"))
}

func TestTheOverviewRefreshesItselfAndSwitchesRetriesInTheBrowser(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down, ok)
	p := start(t, "", lines(consoleSite+"reverse_proxy %s {; transport retry {; name shop; initial_delay 1ms; }; }", u.Addr))
	v := p.openConsole()
	v.check("All is well", "No request has gone through", "There is no queue")

	v.Fill("For how long shop", "1h")
	browsertest.Evaluate[bool](v.Browser, `(document.querySelector("button").focus(), true)`)
	p.Call("GET", "/a")
	p.Call("GET", "/a")
	p.Call("GET", "/a")
	p.Call("POST", "/b")
	eventually(t, "the figures come", func() bool { return strings.Contains(v.Text(), "First tries 2 Saved 1 Failed 1") })
	v.check("1 thing needs a look", "Upstream shop at "+u.Addr, "25% need a retry")
	assert.Equal(t, []string{"first", "saved", "failed"}, browsertest.Evaluate[[]string](v.Browser,
		`["first", "saved", "failed"].filter(name => document.querySelector("rect." + name)?.getBoundingClientRect().height > 0)`))
	assert.Equal(t, "Switch off", browsertest.Evaluate[string](v.Browser, `document.activeElement.innerText`))

	v.press("Switch off", "retries are off for ")
	assert.Regexp(t, `off for (1h|59m)`, v.Text())
	assert.Equal(t, http.StatusServiceUnavailable, p.Call("GET", "/c").Status)
	v.press("Switch on", "retries are on")
	assert.Equal(t, http.StatusOK, p.Call("GET", "/d").Status)
	assert.Equal(t, []string{"switch", "switch"}, actionsOf(p, "ann"))

	p.Kill()
	eventually(t, "it says that its figures are old", func() bool { return strings.Contains(v.Text(), "cannot be reached") })
}
