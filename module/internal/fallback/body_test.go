package fallback_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func document(size int) string {
	var text strings.Builder
	for i := 0; text.Len() < size; i++ {
		text.WriteString(strconv.Itoa(i) + "é")
	}
	return `{"model":"large", "seed":12345678901234567890, "text":"` + text.String() + `"}` + "\n"
}

func TestABodyIsStoredOnce(t *testing.T) {
	t.Parallel()
	body := document(3 << 20)
	for directive, want := range map[string]string{"": body, "json_set model small": strings.Replace(body, "large", "small", 1)} {
		held := newGate()
		u := caddytest.StartUpstream(t, held.then(down), caddytest.Echo)
		c := start(t, fallback("", directive+"; "+retrying(u, ""), "respond b"))
		reply := later(func() caddytest.Reply { return caddytest.Send(t, caddytest.HTTP1, "PUT", c.URL, chunked(body)) })
		<-held.reached
		assert.InDelta(t, len(body), c.Metric("caddy_retry_fallback_replay_bytes"), 64<<10)
		assert.Zero(t, c.Metric("caddy_retry_replay_bytes"))
		close(held.open)
		assert.True(t, (<-reply).Body == want, "the transport's own retry")
		assert.Eventually(t, func() bool { return c.Metric("caddy_retry_fallback_replay_bytes") == 0 }, caddytest.Patience, 10*time.Millisecond)
	}
}

func TestATransportReplaysTheBodyThatAHandlerChanged(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down, caddytest.Echo)
	c := start(t, fallback("", "request_body {; set other; }; "+retrying(u, ""), "respond b"))
	assert.Equal(t, "other", caddytest.Send(t, caddytest.HTTP1, "PUT", c.URL, strings.NewReader("first")).Body)
}

func TestTheBodyStreamsToTheFirstTarget(t *testing.T) {
	t.Parallel()
	first := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(io.Discard, r.Body, 5)
		w.WriteHeader(http.StatusTooManyRequests)
	})
	second := caddytest.StartUpstream(t, caddytest.Echo)
	c := start(t, fallback("", retrying(&caddytest.Upstream{Addr: "h2c://" + first.Addr}, ""), plain(second)))
	body, send := io.Pipe()
	reply := later(func() caddytest.Reply { return caddytest.Send(t, caddytest.HTTP1, "POST", c.URL, body) })
	_, _ = io.WriteString(send, "start")
	c.Await("leaving target", 1)
	_, _ = io.WriteString(send, " and rest")
	require.NoError(t, send.Close())
	assert.Equal(t, "start and rest", (<-reply).Body)
}

func TestABodyPastTheLimitGetsTheFirstAnswer(t *testing.T) {
	t.Parallel()
	c := start(t, fallback("replay {; max_size 1KiB; }", plain(caddytest.StartUpstream(t, limited)), "respond b"))
	assert.Equal(t, "limited", post(t, c, "/", document(2000)).Body)
	assert.Equal(t, "limited", caddytest.Send(t, caddytest.HTTP1, "POST", c.URL, chunked(document(2000))).Body)
}

func TestABodyTooLargeForTheNextTargetsJSONSetGetsTheAnswerAtHand(t *testing.T) {
	t.Parallel()
	c := start(t, fallback("replay {; max_size 1KiB; }", "respond unread 429", "json_set model small; respond b"))
	assert.Equal(t, "b", post(t, c, "/", document(500)).Body)
	assert.Equal(t, "unread", post(t, c, "/", document(2000)).Body)
}

func TestJSONSetChangesTheBodyForOneTarget(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 1)
	first := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.EqualValues(t, len(body), r.ContentLength)
		seen <- string(body)
		limited(w, r)
	})
	c := start(t, fallback("", "json_set model tiny; json_set user {header.X-User}; "+plain(first)+"; json_set max 12345678901234567891",
		plain(caddytest.StartUpstream(t, caddytest.Echo))))
	const body = ` {"model": "large"} `
	assert.Equal(t, body, caddytest.Send(t, caddytest.HTTP1, "POST", c.URL, chunked(body), `X-User: ","admin":"{env.HOME}`).Body) //nolint:testifylint // every byte counts
	assert.Equal(t, ` {"model": "tiny","user":"\",\"admin\":\"{env.HOME}","max":12345678901234567891} `, <-seen)                  //nolint:testifylint // likewise
}

func TestJSONSetRefusesWhatItCannotChange(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	c := start(t, route("small", "replay {; max_size 1KiB; }", "json_set model small; "+plain(u), "respond b"),
		route("full", "replay {; memory 1KiB; total_disk 0; }", "json_set model small; "+plain(u), "respond b"))
	got := post(t, c, "/small", "model=secret")
	assert.Equal(t, 400, got.Status)
	assert.Contains(t, gjson.Get(got.Body, "error.message").Str, "not JSON")
	assert.Equal(t, 413, post(t, c, "/small", document(2000)).Status)
	assert.Equal(t, 413, caddytest.Send(t, caddytest.HTTP1, "POST", c.URL+"/small", chunked(document(2000))).Status)
	assert.Equal(t, 503, post(t, c, "/full", document(2000)).Status)
	assert.Empty(t, append(u.Hits("/small"), u.Hits("/full")...))
	assert.Equal(t, "ok", c.Call("GET", "/small").Body, "there is no body to change")
}

func TestAnEarlyOutcomeReachesAClientThatIsStillWriting(t *testing.T) {
	t.Parallel()
	early := func(raw string) *caddytest.Upstream {
		return caddytest.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, raw)
			if raw != "" {
				_, _ = io.Copy(io.Discard, conn)
			}
		})
	}
	refuses, drops := early("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"), early("")
	c := start(t, route("401", "", plain(refuses), "abort"), route("retry401", "", retrying(refuses, ""), "abort"), route("502", "", plain(drops), "abort"))
	for _, path := range []string{"401", "retry401", "502"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", c.Addr)
			require.NoError(t, err)
			defer conn.Close()
			_, _ = fmt.Fprintf(conn, "POST /%s HTTP/1.1\r\nHost: api\r\nTransfer-Encoding: chunked\r\n\r\n", path)
			for _, size := range append(slices.Repeat([]int{8000}, 20), 0) {
				_, err = fmt.Fprintf(conn, "%x\r\n%s\r\n", size, make([]byte, size))
				require.NoError(t, err)
				time.Sleep(50 * time.Millisecond)
			}
			line, _ := bufio.NewReader(conn).ReadString('\n')
			assert.Contains(t, line, strings.TrimPrefix(path, "retry"))
		})
	}
}
