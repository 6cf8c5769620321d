// Package sdktest_test runs the recipes in the docs with the vendors' own SDKs, against mocks on loopback.
// It is a module of its own, so that no build of Caddy depends on those SDKs.
package sdktest_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const root = "../.."

var (
	caddyBinary string
	// These are from before the environment is cleared.
	goCommand, _ = exec.LookPath("go")
	environment  = os.Environ()
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "sdktest")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	caddyBinary = filepath.Join(dir, "caddy")
	if out, err := exec.Command("go", "build", "-C", root, "-o", caddyBinary, "./cmd/caddy-retry").CombinedOutput(); err != nil {
		log.Panicf("building Caddy: %v\n%s", err, out)
	}
	os.Clearenv() // the SDKs read credentials, endpoints and proxies from it
	m.Run()
}

// recipe is the first Caddyfile under a heading of a page.
type recipe string

func load(t *testing.T, page, heading string) recipe {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, "docs", page))
	require.NoError(t, err)
	found := regexp.MustCompile("(?s)\n##+ " + regexp.QuoteMeta(heading) + "\n.*?```caddyfile\n(.*?)```").FindSubmatch(text)
	require.NotNil(t, found, "%s has no recipe %q", page, heading)
	return recipe(found[1])
}

// with changes a line, such as a timeout that is too long for a test.
func (r recipe) with(t *testing.T, old, now string) recipe {
	t.Helper()
	require.Contains(t, r, old)
	return recipe(strings.Replace(string(r), old, now, 1))
}

// serve runs the recipe in a Caddy, and returns its URL. Its upstreams become the mocks, in turn.
func (r recipe) serve(t *testing.T, mocks ...*mock) string {
	t.Helper()
	url, _ := r.serveWith(t, caddyBinary, mocks...)
	return url
}

// serveWith also returns a function that reads the log.
func (r recipe) serveWith(t *testing.T, binary string, mocks ...*mock) (url string, log func() string) {
	t.Helper()
	dir, next := t.TempDir(), 0
	site := regexp.MustCompile(`https://[\w.-]+`).ReplaceAllStringFunc(string(r), func(string) string {
		next++
		return mocks[(next-1)%len(mocks)].URL
	})
	for name, content := range map[string][]byte{
		"Caddyfile": fmt.Appendf(nil, "{\nadmin off\nauto_https off\npersist_config off\ndefault_bind fd/3\nservers {\nprotocols h1\n}\n}\n:80 {\n%s}\n", site),
		"keys.txt":  []byte("key-1\nkey-2\n"),
		"roots.pem": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mocks[0].Certificate().Raw}),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File() // requests queue on it until Caddy is up
	require.NoError(t, err)
	defer socket.Close()

	output, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer output.Close()
	log = func() string {
		text, _ := os.ReadFile(output.Name())
		return string(text)
	}
	cmd := exec.CommandContext(t.Context(), binary, "run")
	cmd.Dir, cmd.ExtraFiles, cmd.Stderr = dir, []*os.File{socket}, output
	cmd.Env = []string{
		"HOME=" + dir, "SSL_CERT_FILE=roots.pem",
		"OPENAI_KEY=openai-key", "OPENAI_KEY_1=key-1", "OPENAI_KEY_2=key-2", "GROQ_KEY=groq-key", "GROQ_MODEL=groq-model",
		"SEARCH_TEAM_TOKEN=search", "SUPPORT_TEAM_TOKEN=support", "CLIENT_SECRET=client-secret",
		"STRIPE_WEBHOOK_SECRET=" + webhookSecret, "TRACKER_SECRET=" + webhookSecret, "CALLBACK_SECRET=" + webhookSecret,
	}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait()
		if t.Failed() {
			t.Log(log())
		}
	})
	return "http://" + listener.Addr().String(), log
}

// mock is an API over HTTPS that answers with its steps in turn, and then with the last one again.
type mock struct {
	*httptest.Server
	mu   sync.Mutex
	seen []hit
}

type hit struct {
	*http.Request
	body string
	at   time.Time
}

func newMock(t *testing.T, steps ...http.HandlerFunc) *mock {
	t.Helper()
	m := new(mock)
	m.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m.mu.Lock()
		step := steps[min(len(m.seen), len(steps)-1)]
		m.seen = append(m.seen, hit{r, string(body), time.Now()})
		m.mu.Unlock()
		step(w, r)
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *mock) hits() []hit {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seen
}

// answer takes its header as "Name: value" lines. The type is JSON unless they name another.
func answer(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, line := range append([]string{"Content-Type: application/json"}, header...) {
			name, value, _ := strings.Cut(line, ": ")
			w.Header().Set(name, value)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func drop(http.ResponseWriter, *http.Request)     { panic(http.ErrAbortHandler) }
func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
func end(http.ResponseWriter, *http.Request)      {}

var eventType = regexp.MustCompile(`^\{"type":"([\w.]+)"`)

// stream sends each payload as an event, named by its type if it has one.
func stream(then http.HandlerFunc, payloads ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_ = http.NewResponseController(w).Flush()
		for _, payload := range payloads {
			if name := eventType.FindStringSubmatch(payload); name != nil {
				_, _ = fmt.Fprintf(w, "event: %s\n", name[1])
			}
			_, _ = fmt.Fprintf(w, "data: %s\n\n", payload)
			_ = http.NewResponseController(w).Flush()
		}
		then(w, r)
	}
}
