package main

import (
	"context"
	"fmt"
	"time"
)

const fleetConfig = `{
	admin off
	` + localOnly + `
	retry_store %s
}
http://%s {
	reverse_proxy /own %s {
		transport retry {
			limit {
				rate 100000/s
				concurrency 20
			}
		}
	}
	reverse_proxy /shared %[3]s {
		transport retry {
			limit {
				rate 100000/s
				concurrency 20
				shared
			}
		}
	}
	reverse_proxy /new-key %[3]s {
		transport retry {
			limit {
				rate 10/s
				key {http.request.uuid}
				shared
			}
		}
	}
}`

// fleet measures what a shared limit that is not reached adds to one client's requests.
func (b *bench) fleet(ctx context.Context) (string, error) {
	t := newTable("A shared limit that is not reached, at the median", "Store", "Requests", "Its own `limit`", "With `shared`", "Added", "With a new `key` each time")
	err := onEachStore(func(name, store string) error {
		addresses, err := freeAddresses(1)
		if err != nil {
			return err
		}
		p, err := launch(ctx, []string{b.caddy, "run"}, "Caddyfile", fmt.Sprintf(fleetConfig, store, addresses[0], b.upstream.address), addresses[0])
		if err != nil {
			return err
		}
		defer p.stop()
		b.upstream.behave(healthy)
		s := &storing{ctx: ctx, url: "http://" + addresses[0]}
		for _, load := range []struct {
			name     string
			requests int
			gap      time.Duration
		}{{"One after another", 2000, 0}, {"Ten a second", 40, 100 * time.Millisecond}} {
			own, shared, cold := s.median("/own", load.requests, load.gap), s.median("/shared", load.requests, load.gap), s.median("/new-key", load.requests, load.gap)
			t.row("%s|%s|%.2f ms|%.2f ms|**%+.2f ms**|%.2f ms", name, load.name, ms(own), ms(shared), ms(shared-own), ms(cold))
		}
		return s.failure()
	})
	return t.String(), err
}

func (s *storing) median(path string, requests int, gap time.Duration) time.Duration {
	times := make([]time.Duration, requests)
	for i := range times {
		time.Sleep(gap)
		_, times[i] = s.post(path, 1, 1, false)
	}
	return quantile(times, 0.5)
}
