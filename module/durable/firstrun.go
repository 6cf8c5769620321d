package durable

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
)

// afterClient is how long a request goes on once its client has left.
const afterClient = 5 * time.Minute

// firstRun is the one run of a request with a key.
type firstRun struct {
	handler *dedupeHandler
	claim   *dedupe.Run
	id      string
	body    *replay.Buffer // the request's
}

func (f firstRun) serve(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if err := r.Context().Err(); err != nil {
		f.claim.Release()
		return caddyhttp.Error(subroute.StatusClientLeft, err)
	}
	v := f.handler.values
	f.handler.counts.FirstRuns.Add(1)
	ctx, cancel := outliving(r.Context())
	defer cancel()
	run := subroute.Begin(ctx, r.Header, outcome.Terms{KeyIgnored: !v.UpstreamDedupes, NoResend: !v.UpstreamDedupes, Body: f.body}, v.Refusals)
	defer run.End()

	var settled sync.Once
	answer := message.NewBuffer()
	defer answer.Release()
	recorder := run.Recorder(w, answer, v.MaxResponse)
	defer recorder.Close()
	settle := func(err error) { settled.Do(func() { f.settle(recorder.Result(err), answer) }) }
	recorder.OnComplete = func() { settle(nil) } // Otherwise a crash could lose an answer that the client has.
	recorder.OnOverflow = func() {               // The rest goes at the client's pace, and repeats need not wait for it.
		if f.whyNoAnswer(recorder.Result(nil)) != "" {
			settle(nil)
			return
		}
		f.claim.TooLarge() // The key is settled again at the end, since the response may yet break off.
	}
	err := subroute.Serve(next, recorder, r.WithContext(run.Context))
	settle(err)
	return subroute.PassOn(err)
}

// outliving returns a context that ends some time after the client's. It keeps a deadline, such as a
// queue's attempt_timeout, which is an operator's limit and no client that has left. Nor is a queue that calls its attempt off.
func outliving(client context.Context) (context.Context, context.CancelFunc) {
	ctx, release := context.WithoutCancel(client), func() {}
	if deadline, ok := client.Deadline(); ok {
		ctx, release = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(client, func() {
		select {
		case <-ctx.Done():
		case <-time.After(afterClient):
			cancel()
		}
	})
	attempt, _ := client.Value(attemptKey{}).(context.Context)
	stopToo := context.AfterFunc(cmp.Or(attempt, context.Background()), cancel)
	return ctx, func() { stop(); stopToo(); cancel(); release() }
}

// settle stores the upstream's answer for the request's repeats. Without one, the key is freed or its outcome is unknown.
func (f firstRun) settle(result subroute.Recorded, body *replay.Buffer) {
	answer, cause := result.Response, f.whyNoAnswer(result)
	switch {
	case cause != "":
		f.withoutAnswer(result.Level, cause)
	case result.BrokeOff, answer.Status == http.StatusSwitchingProtocols:
		f.withoutAnswer(outcome.MayHaveRun, "the response broke off")
	case answer.Truncated:
		f.handler.logger.Warn("an answer is too large to store", zap.String("id", f.id))
		f.claim.TooLarge()
	default:
		message.DropCookies(answer)
		f.claim.Answer(answer, body.Lend())
	}
}

// whyNoAnswer is empty if the response is the upstream's answer to the request, however its body ends.
func (f firstRun) whyNoAnswer(result subroute.Recorded) (cause string) {
	switch answer := result.Response; {
	case answer == nil, result.HeldBack, result.Kind != policy.KindStatus && answer.Status >= http.StatusBadRequest:
		return "no answer came"
	case policy.HasStatus(f.handler.values.Refusals, answer.Status):
		return "an attempt before the refusal may have been carried out"
	}
	return ""
}

func (f firstRun) withoutAnswer(level outcome.Level, cause string) {
	if level <= outcome.Refused {
		f.claim.Release()
		return
	}
	f.handler.counts.Unknown.Add(1)
	f.handler.logger.Warn("the outcome of a request is unknown", zap.String("id", f.id), zap.String("cause", cause))
	f.claim.Unknown(cause)
}
