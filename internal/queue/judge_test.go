package queue

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

func TestVerdicts(t *testing.T) {
	policies, err := policy.New(policy.Config{
		Settings: policy.Settings{
			MaxAttempts: 5, InitialDelay: new(time.Second), RandomJitter: new(0.0), MaxElapsedTime: 10 * time.Hour, MaxRetryAfter: new(time.Hour),
		},
		Policies: []policy.Policy{
			{Name: "busy", Status: []policy.StatusRange{{Low: 200, High: 200}}, Rule: `input.output == "busy"`, Settings: policy.Settings{MaxRetryAfter: new(time.Minute)}},
			{Name: "gone", Deny: true, Status: []policy.StatusRange{{Low: 504, High: 504}}},
		},
	})
	require.NoError(t, err)
	now := time.Now()
	answer := func(status int, body, retryAfter string) Outcome {
		return Outcome{Response: &store.Response{Status: status, Content: strings.NewReader(body), Header: http.Header{"Retry-After": {retryAfter}}}}
	}
	hinted := func(hint time.Duration) Outcome { return Outcome{Response: &store.Response{Status: 503}, Hint: hint} }
	for name, c := range map[string]struct {
		before  Delivery
		outcome Outcome
		state   State
		reason  policy.Reason
		wait    time.Duration
	}{
		"a 2xx":                  {Delivery{Attempts: 1}, answer(204, "", ""), Delivered, policy.Success, 0},
		"a redirect":             {Delivery{Attempts: 1}, answer(302, "", ""), Dead, policy.NoMatch, 0},
		"another answer":         {Delivery{Attempts: 1}, answer(404, "", ""), Dead, policy.NoMatch, 0},
		"a deny":                 {Delivery{Attempts: 1}, answer(504, "", ""), Dead, policy.Denied, 0},
		"a POST that was reset":  {Delivery{Attempts: 3}, Outcome{Kind: policy.KindReset, Err: errors.New("EOF")}, Pending, "", 4 * time.Second},
		"a hint":                 {Delivery{Attempts: 1}, answer(503, "", "90"), Pending, "", 90 * time.Second},
		"a long hint":            {Delivery{Attempts: 1}, answer(503, "", "999999"), Pending, "", time.Hour},
		"a transport's hint":     {Delivery{Attempts: 1}, hinted(90 * time.Second), Pending, "", 90 * time.Second},
		"a long one of those":    {Delivery{Attempts: 1}, hinted(48 * time.Hour), Pending, "", time.Hour},
		"a rule and its own cap": {Delivery{Attempts: 1}, answer(200, "busy", "999999"), Pending, "", time.Minute},
		"another policy's turn":  {Delivery{Attempts: 2, Record: Record{Policy: "busy"}}, answer(503, "", ""), Pending, "", 2 * time.Second},
		"the last attempt":       {Delivery{Attempts: 5}, answer(503, "", ""), Dead, policy.AttemptsExhausted, 0},
		"the end of time":        {Delivery{Attempts: 2, Record: Record{Start: now.Add(-10 * time.Hour)}}, answer(503, "", ""), Dead, policy.TimeExhausted, 0},
	} {
		request := &Request{Method: http.MethodPost, URI: "/"}
		c.before.ID = "ID"
		request.Stamp(&c.before)
		v := judge(policies, &c.before, request, c.outcome, now, now)
		assert.Equal(t, c.state, v.state, name)
		assert.Equal(t, c.reason, v.reason, name)
		if c.state == Pending {
			assert.WithinRange(t, v.due, now.Add(c.wait), now.Add(c.wait*11/10), name)
		}
	}

	held := judgeHeld(policies, &Delivery{Attempts: 5}, &outcome.Hold{ID: "breaker"}, now)
	assert.Equal(t, verdict{state: Pending, hold: held.hold}, held, "it uses no attempt, and starts no clock")
	held = judgeHeld(policies, &Delivery{Record: Record{Start: now.Add(-11 * time.Hour)}}, &outcome.Hold{ID: "breaker"}, now)
	assert.Equal(t, verdict{state: Dead, reason: policy.TimeExhausted}, held)
}

func TestHistoryKeepsTheFirstAndLastTwenty(t *testing.T) {
	var r Record
	for n := 1; n <= 100; n++ {
		r.remember(Attempt{Number: n})
	}
	require.Len(t, r.History, 40)
	assert.Equal(t, []int{1, 20, 81, 100}, []int{r.History[0].Number, r.History[19].Number, r.History[20].Number, r.History[39].Number})
}

func TestHistoryQuotesNoUnknownError(t *testing.T) {
	assert.Equal(t, "other", Outcome{Kind: policy.KindOther, Err: errors.New(`malformed HTTP response "private"`)}.Describe())
}
