package caddytest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Config is one site, which speaks HTTP/1.1 and HTTP/2 without TLS on a free port.
type Config struct {
	Site    string // the inside of its block
	Global  string // global options
	Servers string // options in the global servers block
	HTTP3   bool   // also serve it over HTTP/3, at URL3
	Env     []string
	Dir     string // the working folder; default: an empty one
}

// Caddyfile returns the whole file. The listeners are inherited, so no other process can take their ports.
func (c Config) Caddyfile() string {
	return fmt.Sprintf(`{
	admin fd/4 {
		origins {$ADMIN:localhost}
	}
	default_bind fd/3
	auto_https off
	persist_config off
	servers {
		protocols h1 h2c
		%s
	}
	%s
}
:80 {
	%s
}
`, c.Servers, c.Global, c.Site) + c.siteOverHTTP3()
}

// Caddy is a running process, which ends with its test.
type Caddy struct {
	Addr, URL string // of the site
	URL3      string
	Admin     string // host and port

	t       *testing.T
	config  Config
	process *os.Process
	log     log
	exited  chan struct{}
}

// Start returns once Caddy serves. The test fails if Caddy panics or meets a data race.
func Start(t *testing.T, config Config) *Caddy {
	t.Helper()
	c := &Caddy{t: t, config: config, exited: make(chan struct{})}
	file := filepath.Join(t.TempDir(), "Caddyfile")
	require.NoError(t, os.WriteFile(file, []byte(config.Caddyfile()), 0o600))
	if config.Dir == "" {
		config.Dir = filepath.Dir(file)
	}

	cmd := command(context.WithoutCancel(t.Context()), t, config.Dir, "run", "--config", file)
	cmd.ExtraFiles = []*os.File{socket(t, &c.Addr), socket(t, &c.Admin)}
	cmd.Env = append(append(cmd.Env, "ADMIN="+c.Admin), config.Env...)
	if config.HTTP3 {
		socket, certificate := c.prepareHTTP3(t)
		cmd.ExtraFiles, cmd.Env = append(cmd.ExtraFiles, socket), append(cmd.Env, "CERTIFICATE="+certificate)
	}
	cmd.Stdout, cmd.Stderr = &c.log, &c.log
	require.NoError(t, cmd.Start())
	for _, inherited := range cmd.ExtraFiles {
		_ = inherited.Close()
	}
	c.URL, c.process = "http://"+c.Addr, cmd.Process
	go func() {
		defer close(c.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(c.end)

	for deadline := time.After(2 * Patience); len(c.Entries("serving initial configuration")) == 0; {
		select {
		case <-c.exited:
			t.Fatal("Caddy did not start")
		case <-deadline:
			t.Fatal("Caddy is not serving")
		case <-time.After(10 * time.Millisecond):
		}
	}
	return c
}

func socket(t *testing.T, address *string) *os.File {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	file, err := listener.File()
	require.NoError(t, err)
	*address = listener.Addr().String()
	return file
}

func (c *Caddy) end() {
	c.Kill()
	text := c.Log()
	for _, sign := range []string{"DATA RACE", "panic", "fatal error"} {
		if at := strings.Index(text, sign); at >= 0 {
			c.t.Errorf("Caddy reported:\n%s", text[at:min(len(text), at+5000)])
		}
	}
	if c.t.Failed() {
		c.t.Logf("the end of Caddy's log:\n%s", text[max(0, len(text)-2500):])
	}
}

// Pid identifies the process.
func (c *Caddy) Pid() int { return c.process.Pid }

// Stop asks for a graceful stop, and waits for it.
func (c *Caddy) Stop() {
	c.t.Helper()
	require.NoError(c.t, c.process.Signal(syscall.SIGTERM))
	select {
	case <-c.exited:
	case <-time.After(Patience):
		c.t.Error("Caddy did not stop")
	}
}

// Kill ends the process as a crash would, and waits for that.
func (c *Caddy) Kill() {
	_ = c.process.Kill()
	<-c.exited
}

// Change makes a configuration the one that the next reload loads.
func (c *Caddy) Change(config Config) *Caddy {
	c.config = config
	return c
}

// TryReload loads the configuration again, even though it is the same.
func (c *Caddy) TryReload() Reply {
	return Send(c.t, HTTP1, http.MethodPost, "http://"+c.Admin+"/load", strings.NewReader(c.config.Caddyfile()),
		"Content-Type: text/caddyfile", "Cache-Control: must-revalidate", "Connection: close")
}

// Reload is TryReload for a reload that must work.
func (c *Caddy) Reload() {
	c.t.Helper()
	reply := c.TryReload()
	assert.NoError(c.t, reply.Err)
	assert.NotContains(c.t, reply.Body, `"error"`)
	time.Sleep(100 * time.Millisecond) // for a moment the old server still accepts connections, and drops them
}

// Ask returns a page of the admin API.
func (c *Caddy) Ask(path string) string {
	c.t.Helper()
	reply := Send(c.t, HTTP1, http.MethodGet, "http://"+c.Admin+path, nil, "Connection: close")
	assert.Equal(c.t, http.StatusOK, reply.Status, "%s: %v", path, reply.Err)
	return reply.Body
}

// Metric adds up the series of a metric that have all of the labels, each given as `key="value"`.
func (c *Caddy) Metric(name string, labels ...string) (sum float64) {
	c.t.Helper()
series:
	for line := range strings.Lines(c.Ask("/metrics")) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(line, label) {
				continue series
			}
		}
		var value float64
		_, err := fmt.Sscan(line[strings.LastIndexByte(line, ' '):], &value)
		assert.NoError(c.t, err)
		sum += value
	}
	return sum
}
