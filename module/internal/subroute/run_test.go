package subroute_test

import (
	"context"
	"io"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
)

func TestHandlersSeeTheUsualErrorsOfAContextUnlessABodyIsBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errAfter := func(events func(*httptrace.ClientTrace)) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			run := subroute.Begin(ctx, nil, outcome.Terms{}, nil)
			defer run.End()
			events(httptrace.ContextClientTrace(run.Context))
			<-run.Context.Done()
			return run.Context.Err()
		}
		assert.Equal(t, context.DeadlineExceeded, errAfter(func(*httptrace.ClientTrace) {}))
		assert.Equal(t, context.DeadlineExceeded, errAfter(func(trace *httptrace.ClientTrace) {
			trace.GotFirstResponseByte()
			trace.GetConn("the next upstream")
		}))
		afterAHedge := subroute.Begin(t.Context(), nil, outcome.Terms{}, nil)
		defer afterAHedge.End()
		httptrace.ContextClientTrace(afterAHedge.Context).GetConn("a hedge's")
		afterAHedge.CutOff()
		<-afterAHedge.Context.Done()
		assert.NotEqual(t, context.Canceled, afterAHedge.Context.Err())

		inBody := errAfter(func(trace *httptrace.ClientTrace) { trace.GotFirstResponseByte() })
		assert.NotEqual(t, context.DeadlineExceeded, inBody)
		assert.ErrorIs(t, inBody, context.DeadlineExceeded)
	})
}

func TestADrainLastsWhileTheClientSendsAndHasABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.True(t, subroute.Drain(strings.NewReader(strings.Repeat("x", subroute.MaxDrain))))
		assert.False(t, subroute.Drain(strings.NewReader(strings.Repeat("x", 2*subroute.MaxDrain))))

		rest, client := io.Pipe()
		defer client.Close()
		go func() {
			for range 10 {
				time.Sleep(900 * time.Millisecond)
				_, _ = io.WriteString(client, "more")
			}
		}()
		began := time.Now()
		assert.False(t, subroute.Drain(rest))
		assert.Equal(t, 10*time.Second, time.Since(began))
	})
}
