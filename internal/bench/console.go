package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

const (
	originals = 2000
	copies    = 500 // of each, with itself
)

const consoleConfig = `{
	admin off
	` + localOnly + `
	retry_store %s
	log {
		level error
	}
}
http://%s {
	retry_console /console/ {
		allow 127.0.0.1
		user {remote_host}
	}
	retry_queue events {
		group_by {query.customer}
		label order {query.order}
		label type {query.type}
		label region {query.region}
		deliver {
			@dies query dies=true
			respond @dies 400
			respond 204
		}
	}
}`

// consolePages are the queries of those that are timed. Half of the deliveries are paid and half from the east, but none is both.
var consolePages = []struct{ name, query string }{
	{"The overview", ""},
	{"The queue", "queue=events"},
	{"A label that 500 have", "queue=events&label=order:7"},
	{"A group's dead", "queue=events&group=100&state=dead"},
	{"The empty group, which none is in", "queue=events&group="},
	{"The oldest hour", "queue=events&until=23h"},
	{"That, with a label that half have", "queue=events&until=23h&label=type:paid"},
	{"Two labels that half have, and none has both", "queue=events&label=type:paid&label=region:east"},
	{"Counting 10,000 dead for a redelivery", "queue=events&confirm=redeliver"},
}

// console measures the slowest of five loads of each page, over a million deliveries of one day.
func (b *bench) console(ctx context.Context) (string, error) {
	columns, cells := []string{"Page"}, make([]string, len(consolePages))
	err := onEachStore(func(name, arguments string) error {
		slowest, err := b.consoleOn(ctx, arguments)
		columns = append(columns, name)
		for i, took := range slowest {
			cells[i] += fmt.Sprintf("|%.0f ms", ms(took))
		}
		return err
	})
	t := newTable("The console over a million deliveries, slowest of five loads", columns...)
	for i, page := range consolePages {
		t.row("%s%s", page.name, cells[i])
	}
	return t.String(), err
}

func (b *bench) consoleOn(ctx context.Context, arguments string) (slowest []time.Duration, err error) {
	var at store.Location
	if url, isPostgres := strings.CutPrefix(arguments, "postgres "); isPostgres {
		at.URL = url
	} else {
		dir, err := os.MkdirTemp("", "bench")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		at.Path = filepath.Join(dir, "store.db")
		arguments += " " + at.Path
	}
	addresses, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	p, err := launch(ctx, []string{b.caddy, "run"}, "Caddyfile", fmt.Sprintf(consoleConfig, arguments, addresses[0]), addresses[0])
	if err != nil {
		return nil, err
	}
	defer p.stop()
	s := &storing{ctx: ctx, url: "http://" + addresses[0]}
	fromClients(senders, originals, func(i int) {
		kind := []string{"type=paid&region=west", "type=sent&region=east"}[i%2]
		s.postOne(fmt.Sprintf("/?customer=%d&order=%d&dies=%t&%s", i%1000, i, i%100 == 0, kind), page, false)
	})
	if err := errors.Join(s.failure(), multiply(ctx, at), vacuum(ctx, at)); err != nil {
		return nil, err
	}
	for _, page := range consolePages {
		var worst time.Duration
		for range 5 {
			took, err := timePage(ctx, s.url+"/console/?"+page.query)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", page.name, err)
			}
			worst = max(worst, took)
		}
		slowest = append(slowest, worst)
	}
	return slowest, nil
}

// multiply copies the deliveries and their labels once they have ended, and spreads them over the last day.
// To accept a million would take a quarter of an hour. Their requests are not copied, since no page of a list reads them.
func multiply(ctx context.Context, at store.Location) error {
	s, err := store.Open(at, slog.Default())
	if err != nil {
		return err
	}
	defer s.Close()
	for waiting := true; waiting && err == nil; time.Sleep(100 * time.Millisecond) {
		waiting, err = s.Exists(`SELECT 1 FROM retry_deliveries WHERE ended_at IS NULL`)
		err = errors.Join(err, ctx.Err())
	}
	day := (24 * time.Hour).Milliseconds()
	for n := int64(0); n < copies && err == nil; n++ {
		err = errors.Join(ctx.Err(), s.Write(func(tx *store.Tx) error {
			if n == 0 {
				return tx.Exec(`UPDATE retry_deliveries SET accepted_at = accepted_at - $1, ended_at = ended_at - $1`, day)
			}
			err := tx.Exec(`INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, group_name, size, label_bits, accepted_at, ended_at, expires_at)
				SELECT $1 || id, queue, state, in_line, attempts, record, group_name, size, label_bits, accepted_at + $2, ended_at + $2, expires_at
				FROM retry_deliveries WHERE seq <= $3 ORDER BY seq`, fmt.Sprintf("%03d", n), n*day/copies, originals)
			if err != nil {
				return err
			}
			return tx.Exec(`INSERT INTO retry_labels SELECT label, seq + $1 FROM retry_labels WHERE seq <= $2`, n*originals, originals)
		}))
	}
	return err
}

// vacuum does what PostgreSQL would have done by itself in the course of a day.
func vacuum(ctx context.Context, at store.Location) error {
	if at.URL == "" {
		return nil
	}
	conn, err := pgx.Connect(ctx, at.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `VACUUM ANALYZE`)
	return err
}

func timePage(ctx context.Context, url string) (time.Duration, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	res, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err == nil && (res.StatusCode != http.StatusOK || strings.Contains(string(text), "The store has")) {
		err = fmt.Errorf("the page has failed, with status %d", res.StatusCode)
	}
	return time.Since(began), err
}
