// Command bench measures the transport beside other proxies, on loopback, and writes the results into the docs.
// It needs Linux, for /proc.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

// bench is one run.
type bench struct {
	caddy    string
	rounds   int
	row      string
	upstream *upstream
	peers    []peer
	chart    []panel
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	b := new(bench)
	flag.StringVar(&b.caddy, "caddy", "bin/caddy-retry", "Caddy with the module")
	flag.IntVar(&b.rounds, "rounds", 150, "rounds of each CPU measurement")
	flag.StringVar(&b.row, "row", "", "of cost, fallback and trouble, run only the rows whose name has this text")
	docs := flag.String("docs", "", "folder whose benchmarks.md and benchmarks.svg a full run rewrites")
	only := flag.String("only", "", "run one part: cost, credentials, fallback, streams, memory, peers, trouble, durable, webhooks, console or fleet")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if b.caddy, err = filepath.Abs(b.caddy); err != nil {
		return err
	}
	if b.upstream, err = startUpstream(); err != nil {
		return err
	}
	defer b.upstream.close()
	b.peers = installedPeers(ctx, b.caddy)

	var sections []string
	for _, part := range []struct {
		name    string
		measure func(context.Context) (string, error)
	}{
		{"cost", b.cost}, {"credentials", b.credentialsCost}, {"fallback", b.fallback}, {"streams", b.streams}, {"memory", b.memory},
		{"peers", b.peerCost}, {"trouble", b.trouble}, {"durable", b.durable}, {"webhooks", b.webhooks}, {"console", b.console},
		{"fleet", b.fleet},
	} {
		if *only != "" && *only != part.name {
			continue
		}
		text, err := part.measure(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", part.name, err)
		}
		fmt.Println(text)
		sections = append(sections, text)
	}
	switch {
	case sections == nil:
		return fmt.Errorf("-only: there is no part %q", *only)
	case *docs == "" || *only != "" || b.row != "":
		return nil
	}
	return writeDocs(*docs, b.setting()+"\n"+strings.Join(sections, "\n"), b.chart)
}
