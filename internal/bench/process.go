package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// process is a proxy that runs in a folder of its own.
type process struct {
	cmd    *exec.Cmd
	output bytes.Buffer
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

// launch writes one configuration file, runs a command beside it, and waits until address accepts.
func launch(ctx context.Context, command []string, file, text, address string) (*process, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.CommandContext(ctx, command[0], command[1:]...)}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, &p.output, &p.output
	p.cmd.Env = append(os.Environ(), "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir)
	if err = os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	for range 100 {
		time.Sleep(100 * time.Millisecond)
		if conn, err := net.Dial("tcp", address); err == nil {
			_ = conn.Close()
			time.Sleep(500 * time.Millisecond) // Traefik listens before it has its routes
			return p, nil
		}
	}
	p.stop()
	return nil, fmt.Errorf("%s does not listen:\n%s", command[0], &p.output)
}

func (p *process) stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
	_ = os.RemoveAll(p.cmd.Dir)
	client.CloseIdleConnections()
}

// cpu is the time that the process's threads have spent running, in the kernel too.
func (p *process) cpu() (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.cmd.Process.Pid))
	for _, thread := range threads {
		var ran time.Duration
		text, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(text), &ran)
		total += ran
	}
	return total
}

// cpuShare is how much of a core the process takes over the next 20 s.
func (p *process) cpuShare() float64 {
	const watch = 20 * time.Second
	before := p.cpu()
	time.Sleep(watch)
	return float64(p.cpu()-before) / float64(watch)
}

// cpuEach is the microseconds of CPU for one request of a load that must succeed.
func (p *process) cpuEach(ctx context.Context, l load, address string) (float64, error) {
	before := p.cpu()
	if o := l.send(ctx, address); o.succeeded < l.requests {
		return 0, fmt.Errorf("%d healthy requests failed", l.requests-o.succeeded)
	}
	return float64((p.cpu() - before).Microseconds()) / float64(l.requests), nil
}

func (p *process) residentMiB() (float64, error) { return p.memoryMiB("VmRSS") }
func (p *process) peakMiB() (float64, error)     { return p.memoryMiB("VmHWM") }

func (p *process) memoryMiB(field string) (float64, error) {
	var kiB float64
	_, err := fmt.Sscan(procField(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), field), &kiB)
	return kiB / 1024, err
}

// procField reads a "name: value" line.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// localOnly is the global options that keep a Caddy on loopback, and away from the user's own data.
const localOnly = "auto_https off\npersist_config off\ndefault_bind 127.0.0.1"
