package module_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func refuseEarly(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Content-Length", "0")
	w.WriteHeader(http.StatusRequestEntityTooLarge)
	_ = control.Flush()
	_, _ = io.Copy(io.Discard, r.Body)
}

func TestAnEarlyOutcomeReachesAClientThatWritesItsWholeBodyFirst(t *testing.T) {
	t.Parallel()
	dropEarly := func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_ = conn.Close()
		}
	}
	c := start(t, under("/413", proxy(caddytest.StartUpstream(t, refuseEarly).Addr, "")), under("/502", proxy(caddytest.StartUpstream(t, dropEarly).Addr, "")))
	piece := strings.Repeat("x", 8192)
	var senders sync.WaitGroup
	for i := range 16 {
		status, head, pieces := []int{413, 502}[i%2], "Content-Length: 98304", make([]string, 12)
		for n := range pieces {
			pieces[n] = piece
			if i%4 < 2 {
				head, pieces[n] = "Transfer-Encoding: chunked", "2000\r\n"+piece+"\r\n"
			}
		}
		if i%4 < 2 {
			pieces = append(pieces, "0\r\n\r\n")
		}
		conn := dial(t, c.Addr)
		senders.Go(func() {
			_, err := fmt.Fprintf(conn, "POST /%d HTTP/1.1\r\nHost: shop\r\n%s\r\n\r\n", status, head)
			for n := 0; n < len(pieces) && err == nil; n++ {
				_, err = io.WriteString(conn, pieces[n])
				time.Sleep(70 * time.Millisecond)
			}
			if !assert.NoError(t, err, head) {
				return
			}
			if res, err := http.ReadResponse(bufio.NewReader(conn), nil); assert.NoError(t, err) {
				assert.Equal(t, status, res.StatusCode)
			}
		})
	}
	senders.Wait()
}

func TestASlowUploadDoesNotEjectAHealthyUpstream(t *testing.T) {
	t.Parallel()
	c := start(t, proxy(caddytest.StartUpstream(t, caddytest.Echo).Addr, "attempt_timeout 2s", "fail_duration 1m"))
	body, client := io.Pipe()
	time.AfterFunc(3*time.Second, func() { _, _ = io.WriteString(client, "late"); _ = client.Close() })
	assert.Equal(t, "late", caddytest.Send(t, caddytest.HTTP1, "POST", c.URL, body).Body)
	assert.Equal(t, "1 success", c.Call("GET", "/").Header.Get("Retry"))
}

func TestADiskFaultIsLoggedWithItsCause(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := start(t, proxy(caddytest.StartUpstream(t, caddytest.Echo).Addr, "replay {; memory 1KiB; dir "+dir+"; }"))
	require.NoError(t, os.Remove(dir))
	assert.Len(t, caddytest.Send(t, caddytest.HTTP1, "PUT", c.URL, chunked(noise(9, 5000))).Body, 5000)
	assert.Contains(t, c.Await("cannot keep a request body on disk", 1)[0].Get("error").Str, "no such file or directory")
}
