package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// sites starts one Caddy with a reverse_proxy for each block of options.
func (b *bench) sites(ctx context.Context, blocks ...string) (*process, []string, error) {
	return b.sitesTo(ctx, b.upstream.address, blocks...)
}

func (b *bench) sitesTo(ctx context.Context, upstream string, blocks ...string) (*process, []string, error) {
	routes := make([]string, len(blocks))
	for i, block := range blocks {
		routes[i] = fmt.Sprintf("reverse_proxy %s {\n%s\n}", upstream, block)
	}
	return b.sitesOf(ctx, routes...)
}

// sitesOf starts one Caddy with a site for each list of directives.
func (b *bench) sitesOf(ctx context.Context, routes ...string) (*process, []string, error) {
	addresses, err := freeAddresses(len(routes))
	if err != nil {
		return nil, nil, err
	}
	text := []string{"{\nadmin off\n" + localOnly + "\n}"}
	for i, directives := range routes {
		text = append(text, fmt.Sprintf("http://%s {\n%s\n}", addresses[i], directives))
	}
	p, err := launch(ctx, []string{b.caddy, "run"}, "Caddyfile", strings.Join(text, "\n"), addresses[0])
	return p, addresses, err
}

// everything switches on all that could hold a request back, with limits that a healthy load never meets.
const everything = "max_attempts 6\ninitial_delay 5ms\ncooldown\nbreaker\nlimit {\nrate 100000/s\nconcurrency 1000\n}"

func tenKeys() string {
	var keys strings.Builder
	for i := range 10 {
		fmt.Fprintf(&keys, "key k%d sk-%048d\n", i, i)
	}
	return "credentials {\n" + keys.String() + "}"
}

// credentialsCost compares with the same transport without the option, and with the usual way to add one key.
func (b *bench) credentialsCost(ctx context.Context) (string, error) {
	without := fmt.Sprintf("header_up Authorization \"Bearer sk-%048d\"\ntransport retry", 0)
	p, addresses, err := b.sites(ctx, "transport retry", "transport retry {\n"+tenKeys()+"\n}", without, "transport retry")
	if err != nil {
		return "", err
	}
	defer p.stop()
	b.upstream.behave(healthy)
	each, ratios, err := b.compare(ctx, p, load{1500, 16, 0}, addresses)
	if err != nil {
		return "", err
	}
	t := newTable("CPU of `credentials`, for a healthy GET", "`transport retry`", "Without a key", "With", "Ratio", "Ratio's quartiles", "Control")
	for i, name := range []string{"with ten keys in `credentials`", "with one key from `header_up`"} {
		t.row("%s|%.0f µs|%.0f µs|**%.3f**|%.3f to %.3f|%.3f", name, quantile(each[0], 0.5), quantile(each[i+1], 0.5),
			quantile(ratios[i+1], 0.5), quantile(ratios[i+1], 0.25), quantile(ratios[i+1], 0.75), quantile(ratios[3], 0.5))
	}
	return t.String(), nil
}

func (b *bench) cost(ctx context.Context) (string, error) {
	t := newTable("CPU when all is well", "Request", "`transport http`", "`transport retry`", "Ratio", "Ratio's quartiles", "Control")
	gets := load{1500, 16, 0}
	for _, w := range []struct {
		name, options string
		secure        bool
		behaviour     http.HandlerFunc
		load
	}{
		{"GET", "", false, healthy, gets},
		{"GET to a TLS upstream", "", true, healthy, gets},
		{"GET with an ETag", "", false, resumable, gets},
		{"GET with `cooldown`, `breaker` and `limit`", everything, false, healthy, gets},
		{"The same with `hedge p95`", everything + "\nhedge p95", false, healthy, gets},
		{"PUT, 64 KiB", "", false, healthy, load{600, 16, 64 << 10}},
		{"PUT, 16 MiB (spills)", "", false, healthy, load{2, 2, 16 << 20}},
	} {
		if !strings.Contains(w.name, b.row) {
			continue
		}
		upstream, shared := b.upstream.address, ""
		if w.secure {
			upstream, shared = b.upstream.secure.URL, "tls_insecure_skip_verify\n"
		}
		plain := "transport http {\n" + shared + "}"
		p, addresses, err := b.sitesTo(ctx, upstream, plain, "transport retry {\n"+shared+w.options+"\n}", plain)
		if err != nil {
			return "", err
		}
		b.upstream.behave(w.behaviour)
		each, ratios, err := b.compare(ctx, p, w.load, addresses)
		p.stop()
		if err != nil {
			return "", err
		}
		t.row("%s|%.0f µs|%.0f µs|**%.3f**|%.3f to %.3f|%.3f", w.name, quantile(each[0], 0.5), quantile(each[1], 0.5),
			quantile(ratios[1], 0.5), quantile(ratios[1], 0.25), quantile(ratios[1], 0.75), quantile(ratios[2], 0.5))
	}
	return t.String(), nil
}

// compare gives, for each site and round, the CPU of a request and its ratio to that at the first site.
// The sites are of one process, so that they share a heap and a layout in memory.
func (b *bench) compare(ctx context.Context, p *process, l load, sites []string) (each, ratios [][]float64, err error) {
	each, ratios = make([][]float64, len(sites)), make([][]float64, len(sites))
	for round := range b.rounds + 1 {
		cpu := make([]float64, len(sites))
		for turn := range cpu {
			site := (round + turn) % len(cpu)
			if cpu[site], err = p.cpuEach(ctx, l, sites[site]); err != nil {
				return nil, nil, err
			}
		}
		for site := 0; round > 0 && site < len(cpu); site++ { // the first round warms up
			each[site], ratios[site] = append(each[site], cpu[site]), append(ratios[site], cpu[site]/cpu[0])
		}
	}
	return each, ratios, nil
}

const waiting = 5000

func (b *bench) memory(ctx context.Context) (string, error) {
	plain, err := b.memoryWhileWaiting(ctx, "transport http", taking(time.Minute))
	if err != nil {
		return "", err
	}
	backoff, err := b.memoryWhileWaiting(ctx, "transport retry {\ninitial_delay 2m\nbudget off\n}", down)
	t := newTable("Memory with 5,000 requests waiting", "For an answer, `transport http`", "In backoff, `transport retry`", "Ratio")
	t.row("%.0f MiB|%.0f MiB|**%.2f**", plain, backoff, backoff/plain)
	return t.String(), err
}

func (b *bench) memoryWhileWaiting(ctx context.Context, block string, behaviour http.HandlerFunc) (float64, error) {
	p, addresses, err := b.sites(ctx, block)
	if err != nil {
		return 0, err
	}
	defer p.stop()
	b.upstream.behave(behaviour)
	ctx, cancel := context.WithTimeout(ctx, 40*time.Second)
	defer cancel()
	go load{waiting, waiting, 0}.send(ctx, addresses[0])
	for b.upstream.hits.Load() < waiting && ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
	}
	time.Sleep(2 * time.Second)
	if hits := b.upstream.hits.Load(); hits != waiting {
		return 0, fmt.Errorf("%d requests arrived, not %d", hits, waiting)
	}
	return p.residentMiB()
}
