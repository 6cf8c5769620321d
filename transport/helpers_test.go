package transport_test

import (
	"cmp"
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // unless the command line gives another
	goleak.VerifyTestMain(m)
}

const (
	ms   = time.Millisecond
	host = "api.test:80"
)

var (
	errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errReset   = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
)

// bubble runs a named case on a fake clock.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// answer is a base transport, or one step of a script.
type answer func(*http.Request) (*http.Response, error)

func (a answer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	return a(req)
}

// response takes its header as "Name: value" lines.
func response(status int, body io.Reader, length int64, lines ...string) *http.Response {
	res := &http.Response{StatusCode: status, ProtoMajor: 2, Header: http.Header{}, ContentLength: length}
	res.Body, _ = body.(io.ReadCloser)
	if res.Body == nil {
		res.Body = io.NopCloser(body)
	}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		res.Header.Add(name, value)
	}
	return res
}

func reply(status int, body string, lines ...string) answer {
	return func(*http.Request) (*http.Response, error) {
		return response(status, strings.NewReader(body), int64(len(body)), lines...), nil
	}
}

func fail(err error) answer { return func(*http.Request) (*http.Response, error) { return nil, err } }

func after(d time.Duration, then answer) answer {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return then(req)
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

var (
	ok          = reply(200, "ok")
	unavailable = reply(503, "down")
	hang        = after(1000*time.Hour, ok)
)

// script is a base transport that gives its answers in turn, and then the last one again.
type script struct {
	answers []answer
	began   time.Time

	mu       sync.Mutex
	times    []time.Duration
	requests []*http.Request
}

func play(answers ...answer) *script { return &script{answers: answers, began: time.Now()} }

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	next := s.answers[min(len(s.times), len(s.answers)-1)]
	s.times, s.requests = append(s.times, time.Since(s.began)), append(s.requests, req)
	s.mu.Unlock()
	return next.RoundTrip(req)
}

// ReturnsWhenCancelled keeps a script's attempts on the caller's goroutine, as those of net/http are. An answer's get their own.
func (*script) ReturnsWhenCancelled() bool { return true }

// hits returns when each attempt arrived.
func (s *script) hits() []time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.times
}

// policies compiles config with "name value" settings, and no jitter unless they say so.
func policies(t testing.TB, config policy.Config, settings ...string) *policy.Set {
	t.Helper()
	for _, pair := range append([]string{"random_jitter 0"}, settings...) {
		name, value, _ := strings.Cut(pair, " ")
		require.NoError(t, config.Settings.Set(name, value))
	}
	set, err := policy.New(config)
	require.NoError(t, err)
	return set
}

func tuned(t testing.TB, settings ...string) *policy.Set {
	t.Helper()
	return policies(t, policy.Config{}, settings...)
}

func build(t testing.TB, config transport.Config) *transport.Transport {
	t.Helper()
	if config.Policies == nil {
		config.Policies = tuned(t)
	}
	tr, err := transport.New(config)
	require.NoError(t, err)
	return tr
}

// request hides the type of its body, so that it has neither a length nor GetBody.
func request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	if body != nil {
		body = struct{ io.Reader }{body}
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

// got is what a caller ends up with.
type got struct {
	transport.Outcome
	status int
	header http.Header
	body   string
	err    error // of the round trip, or of reading the body
	took   time.Duration
}

func collect(result transport.Result) got {
	g := got{Outcome: *cmp.Or(result.Outcome, &transport.Outcome{Attempts: 1, Reason: policy.Success}), err: result.Err}
	if res := result.Response; res != nil {
		defer res.Body.Close()
		body, err := io.ReadAll(res.Body)
		g.status, g.header, g.body, g.err = res.StatusCode, res.Header, string(body), err
	}
	return g
}

func sendVia(tr *transport.Transport, req *http.Request, route transport.Route) got {
	began := time.Now()
	g := collect(tr.Forward(req, route))
	g.took = time.Since(began)
	return g
}

func send(tr *transport.Transport, req *http.Request) got {
	return sendVia(tr, req, transport.Route{Upstream: req.URL.Host, TLS: req.URL.Scheme == "https"})
}

func call(t *testing.T, tr *transport.Transport, method string) got {
	t.Helper()
	return send(tr, request(t.Context(), method, "http://"+host, nil))
}

// noise is n bytes that differ by seed and do not repeat.
func noise(seed, n int) string {
	var key [32]byte
	copy(key[:], strconv.Itoa(seed))
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(data)
	return string(data)
}
