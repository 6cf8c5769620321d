package outcome_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
)

func statuses(words ...string) []policy.StatusRange {
	ranges, _ := policy.ParseStatus(words...)
	return ranges
}

func answered(status int, d policy.Decision, beforeContent bool) outcome.Evidence {
	return outcome.Evidence{Status: status, Meaning: outcome.MeaningOf(d, status, beforeContent)}
}

var unreached = outcome.Evidence{Delivery: wire.Unreached}

func TestTheLevelOfAnAttempt(t *testing.T) {
	const notSent, refused, noContent, mayHaveRun = outcome.NotSent, outcome.Refused, outcome.FailedBeforeContent, outcome.MayHaveRun
	retry, throttled, vouched := policy.Decision{}, policy.Decision{Refused: true}, policy.Decision{Refused: true, Vouched: true}
	lists := [3][]policy.StatusRange{statuses("429"), statuses("none"), statuses("429", "5xx")}
	for name, c := range map[string]struct {
		evidence outcome.Evidence
		levels   [3]outcome.Level // under each of the lists
		doubt    bool
	}{
		"no connection":              {unreached, [...]outcome.Level{notSent, notSent, notSent}, false},
		"a refused HTTP/2 stream":    {outcome.Evidence{Delivery: wire.TurnedAway}, [...]outcome.Level{refused, refused, refused}, false},
		"a reset or a timeout":       {outcome.Evidence{}, [...]outcome.Level{mayHaveRun, mayHaveRun, mayHaveRun}, true},
		"a 200":                      {answered(200, policy.Decision{Reason: policy.Success}, false), [...]outcome.Level{mayHaveRun, mayHaveRun, mayHaveRun}, false},
		"a 404":                      {answered(404, retry, false), [...]outcome.Level{mayHaveRun, mayHaveRun, mayHaveRun}, false},
		"a 429":                      {answered(429, throttled, false), [...]outcome.Level{refused, mayHaveRun, refused}, false},
		"a 429 after a part has run": {answered(429, retry, false), [...]outcome.Level{mayHaveRun, mayHaveRun, mayHaveRun}, false},
		"a 502":                      {answered(502, retry, false), [...]outcome.Level{mayHaveRun, mayHaveRun, refused}, true},
		"a 503":                      {answered(503, retry, false), [...]outcome.Level{mayHaveRun, mayHaveRun, refused}, false},
		"a 529":                      {answered(529, retry, false), [...]outcome.Level{mayHaveRun, mayHaveRun, refused}, false},
		"a preset's refusal":         {answered(500, vouched, false), [...]outcome.Level{refused, refused, refused}, false},
		"an error event":             {answered(200, retry, true), [...]outcome.Level{noContent, noContent, noContent}, false},
		"a break before content":     {answered(0, retry, true), [...]outcome.Level{noContent, noContent, noContent}, true},
		"a stream with content":      {answered(200, policy.Decision{Reason: policy.Success}, true), [...]outcome.Level{mayHaveRun, mayHaveRun, mayHaveRun}, false},
		"a stream that broke a rule": {answered(200, policy.Decision{Reason: policy.RuleError}, true), [...]outcome.Level{mayHaveRun, mayHaveRun, mayHaveRun}, false},
	} {
		for i, refusals := range lists {
			assert.Equal(t, c.levels[i], c.evidence.Level(refusals), "%s, with the refusals %v", name, refusals)
		}
		assert.Equal(t, c.doubt, c.evidence.LeavesDoubt(), name)
	}
}

func open(ctx context.Context, terms outcome.Terms, refusals ...string) (context.Context, *outcome.Tracker) {
	tracker := new(outcome.Tracker)
	tracker.Open(ctx, terms, statuses(refusals...))
	return outcome.With(ctx, tracker), tracker
}

func TestTheLevelOfARequest(t *testing.T) {
	type step = func(*outcome.Tracker)
	record := func(e outcome.Evidence) step { return func(t *outcome.Tracker) { t.Record(e) } }
	conclude := func(e outcome.Evidence) step { return func(t *outcome.Tracker) { t.Conclude(e) } }
	connect, refuse := (*outcome.Tracker).Connected, func(t *outcome.Tracker) { t.End(outcome.Ending{HeldBack: true}) }
	ok, forbidden, limited, reset := outcome.Evidence{Status: 200}, outcome.Evidence{Status: 403}, outcome.Evidence{Status: 429}, outcome.Evidence{}
	for name, c := range map[string]struct {
		steps   []step
		written int
		want    outcome.Level
	}{
		"no attempt":                          {nil, 0, outcome.NotSent},
		"the highest comes first":             {[]step{record(reset), record(limited), record(unreached)}, 0, outcome.MayHaveRun},
		"a refusal, and then no connection":   {[]step{record(limited), record(unreached)}, 0, outcome.Refused},
		"a connection with no known end":      {[]step{connect}, 0, outcome.MayHaveRun},
		"a connection that was refused":       {[]step{connect, conclude(limited)}, 0, outcome.Refused},
		"that, after another connection":      {[]step{connect, connect, conclude(limited)}, 0, outcome.MayHaveRun},
		"a connection, and then none":         {[]step{connect, conclude(unreached)}, 0, outcome.MayHaveRun},
		"a connection, and then a transport":  {[]step{connect, record(limited)}, 0, outcome.MayHaveRun},
		"a reset, and then a handler's own":   {[]step{record(reset), conclude(limited)}, 0, outcome.MayHaveRun},
		"a failure that a route made a 429":   {[]step{record(forbidden)}, 429, outcome.Refused},
		"a success that a route made a 429":   {[]step{record(ok)}, 429, outcome.MayHaveRun},
		"a reset that a route answered so":    {[]step{record(reset)}, 429, outcome.MayHaveRun},
		"a failure, and then the proxy's 429": {[]step{record(forbidden), refuse}, 429, outcome.MayHaveRun},
	} {
		_, tracker := open(t.Context(), outcome.Terms{}, "429")
		for _, step := range c.steps {
			step(tracker)
		}
		assert.Equal(t, c.want, tracker.Report(c.written).Level, name)
	}
}

func TestEachHandlerGoesByItsOwnRefusalsAndAllTermsHold(t *testing.T) {
	ctx, dedupe := open(t.Context(), outcome.Terms{KeyIgnored: true, NoResend: true, OneAttempt: true}, "429")
	_, fallback := open(ctx, outcome.Terms{}, "503")
	assert.Equal(t, dedupe.Terms(), fallback.Terms())
	assert.False(t, dedupe.Innermost())

	fallback.Record(outcome.Evidence{Status: 503})
	fallback.Close()
	assert.Equal(t, []outcome.Level{outcome.MayHaveRun, outcome.Refused}, []outcome.Level{dedupe.Report(0).Level, fallback.Report(0).Level})
	assert.True(t, dedupe.Innermost())
}

func TestARefusalReachesEveryHandlerAround(t *testing.T) {
	for status, heldBack := range map[int]bool{429: true, 503: true, 409: false, 413: false} {
		ctx, outer := open(t.Context(), outcome.Terms{})
		ctx, _ = open(ctx, outcome.Terms{})
		w, refusal := httptest.NewRecorder(), outcome.Refusal{Status: status, Type: "t", Message: "m", RetryAfter: 1500 * time.Millisecond}
		require.NoError(t, refusal.Write(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)))
		assert.JSONEq(t, `{"error": {"type": "t", "message": "m"}}`, w.Body.String())
		assert.Equal(t, "2", w.Header().Get("Retry-After"))
		assert.Equal(t, outcome.Report{Ending: outcome.Ending{HeldBack: heldBack, Hold: outcome.Hold{ID: "t "}, Hint: refusal.RetryAfter}, Ended: true, Last: unreached}, outer.Report(status))
	}
}
