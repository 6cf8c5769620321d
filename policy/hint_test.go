package policy_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/policy"
)

func TestHintsAreReadInEveryForm(t *testing.T) {
	date := func(d time.Duration) string { return noon.Add(d).Format(http.TimeFormat) }
	epoch := strconv.FormatInt(noon.Add(40*time.Second).Unix(), 10)
	for name, c := range map[string]struct {
		headers []string
		want    time.Duration
	}{
		"seconds":                 {[]string{"Retry-After: 7"}, 7 * time.Second},
		"a fraction":              {[]string{"Retry-After: 1.5"}, 1500 * time.Millisecond},
		"a date":                  {[]string{"Retry-After: " + date(9*time.Second)}, 9 * time.Second},
		"a date on a fast clock":  {[]string{"Date: " + date(time.Hour), "Retry-After: " + date(time.Hour+3*time.Second)}, 3 * time.Second},
		"a date on a slow clock":  {[]string{"Date: " + date(-time.Hour), "Retry-After: " + date(-time.Hour+3*time.Second)}, 3 * time.Second},
		"milliseconds come first": {[]string{"Retry-After: 1", "Retry-After-Ms: 250"}, 250 * time.Millisecond},
		"Azure":                   {[]string{"x-ms-retry-after-ms: 40"}, 40 * time.Millisecond},
		"gRPC":                    {[]string{"grpc-retry-pushback-ms: 60"}, 60 * time.Millisecond},
		"the longest spent quota": {[]string{`RateLimit: "a";r=0;t=5, "b";r=0;t=8, "c";r=3;t=99`}, 8 * time.Second},
		"a reset as an epoch":     {[]string{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: " + epoch}, 40 * time.Second},
		"a reset as seconds":      {[]string{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 12"}, 12 * time.Second},
		"OpenAI": {[]string{
			"x-ratelimit-remaining-tokens: 0", "x-ratelimit-reset-tokens: 1m2s",
			"x-ratelimit-remaining-requests: 4", "x-ratelimit-reset-requests: 6m0s",
		}, 62 * time.Second},
		"Anthropic": {[]string{
			"anthropic-ratelimit-input-tokens-remaining: 0",
			"anthropic-ratelimit-input-tokens-reset: " + noon.Add(4*time.Second).Format(time.RFC3339),
		}, 4 * time.Second},
		"epoch milliseconds":         {[]string{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: " + epoch + "250"}, 40250 * time.Millisecond},
		"Discord":                    {[]string{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: " + epoch, "X-RateLimit-Reset-After: 1.5"}, 1500 * time.Millisecond},
		"with a hyphen":              {[]string{"X-Rate-Limit-Remaining: 0", "X-Rate-Limit-Reset: " + epoch}, 40 * time.Second},
		"the first draft":            {[]string{"RateLimit-Remaining: 0", "RateLimit-Reset: 6"}, 6 * time.Second},
		"the draft's dictionary":     {[]string{"RateLimit: limit=10, remaining=0, reset=5"}, 5 * time.Second},
		"the newest draft":           {[]string{`RateLimit: "burst";a=0;w=3, "day";a=7;w=900`}, 3 * time.Second},
		"a dictionary with room":     {[]string{"RateLimit: limit=10, remaining=1, reset=5"}, 0},
		"another quota's remainder":  {[]string{"X-RateLimit-Remaining: 0", "RateLimit-Reset: 6", "X-Rate-Limit-Reset: 6"}, 0},
		"garbage beside a good form": {[]string{"Retry-After-Ms: soon", "Retry-After: 2"}, 2 * time.Second},

		"quota that is not spent": {[]string{"X-RateLimit-Remaining: 5", "X-RateLimit-Reset: 12"}, 0},
		"a date in the past":      {[]string{"Retry-After: " + date(-time.Minute)}, 0},
		"a negative number":       {[]string{"Retry-After: -5"}, 0},
		"not a number":            {[]string{"Retry-After: NaN"}, 0},
		"nothing":                 {nil, 0},
	} {
		assert.Equal(t, c.want, answered("GET", 429, c.headers...).Hint(), name)
	}
}

func TestAHugeHintStopsTheRequestInsteadOfWrappingAround(t *testing.T) {
	set := compile(t, policy.Config{})
	for _, line := range []string{"Retry-After: 99999999999999999999999", "Retry-After: 9223372037", "Retry-After-Ms: 9223372036855"} {
		assert.Equal(t, policy.RetryAfterTooLong, decide(set, answered("GET", 429, line), "").Reason, line)
	}
}

func TestAnUpstreamCanForbidOrAskForARetry(t *testing.T) {
	set := compile(t, policy.Config{Policies: []policy.Policy{{Name: "teapots", Deny: true, Status: statuses(t, "418")}}})
	for name, c := range map[string]struct {
		failure *policy.Failure
		want    policy.Reason
	}{
		"false":                  {answered("GET", 503, "x-should-retry: false"), policy.Denied},
		"Stripe's false":         {answered("GET", 503, "Stripe-Should-Retry: False"), policy.Denied},
		"false beside true":      {answered("GET", 503, "X-Should-Retry: true", "Stripe-Should-Retry: false"), policy.Denied},
		"a negative pushback":    {answered("GET", 503, "grpc-retry-pushback-ms: -1"), policy.Denied},
		"an unreadable pushback": {answered("GET", 503, "grpc-retry-pushback-ms: soon"), policy.Denied},
		"a pushback of zero":     {answered("GET", 503, "grpc-retry-pushback-ms: 0"), retried},
		"true for a POST":        {answered("POST", 503, "x-should-retry: true"), retried},
		"true for any status":    {answered("PATCH", 400, "Stripe-Should-Retry: TRUE"), retried},
		"true beside a deny":     {answered("GET", 418, "X-Should-Retry: true"), policy.Denied},
		"true on a success":      {answered("POST", 200, "X-Should-Retry: true"), policy.Success},
		"neither word":           {answered("POST", 503, "X-Should-Retry: 1"), policy.NotIdempotent},
	} {
		assert.Equal(t, c.want, decide(set, c.failure, "").Reason, name)
	}
}

func TestRetryAfterTakesAHintFromAnywhere(t *testing.T) {
	const fromHeader = 7 * time.Second
	for expression, want := range map[string]time.Duration{
		"input.response.json('number')":          1500 * time.Millisecond,
		"input.response.json('text')":            12 * time.Second,
		"input.response.header('x-wait') + 'ms'": 250 * time.Millisecond,
		"3":                                      3 * time.Second,
		"0.25":                                   250 * time.Millisecond,
		"duration('1m') - duration('58s')":       2 * time.Second,
		"0":                                      fromHeader,
		"-4":                                     fromHeader,
		"input.response.json('absent')":          fromHeader,
		"input.response.json('junk')":            fromHeader,
		"int(input.response.json('absent'))":     fromHeader,
	} {
		set := compile(t, policy.Config{Policies: []policy.Policy{{Name: "p", RetryAfter: expression}}})
		d := decide(set, answered("GET", 429, "Retry-After: 7", "X-Wait: 250"), `{"number":1.5,"text":" 12S","junk":"soon"}`)
		assert.Equal(t, want, d.Hint, expression)
		assert.Equal(t, want, d.Wait.Min, expression)
	}
	assert.ErrorContains(t, policy.Policy{RetryAfter: "true"}.Validate(), "want a number of seconds")
	assert.Error(t, policy.Policy{Deny: true, RetryAfter: "1"}.Validate())
}

func TestAnthropicsResetIsTheLongestWait(t *testing.T) {
	set := compile(t, policy.Config{Presets: []string{"anthropic"}, Settings: settings(t, "initial_delay 4s", "random_jitter 0")})
	wait := func(full time.Duration, more ...string) time.Duration {
		return decide(set, answered("POST", 429, append(more, "anthropic-ratelimit-tokens-remaining: 0",
			"anthropic-ratelimit-tokens-reset: "+noon.Add(full).Format(time.RFC3339))...), "").Wait.Nominal
	}
	assert.Equal(t, 4*time.Second, wait(time.Minute))
	assert.Equal(t, time.Second, wait(time.Second))
	assert.Equal(t, 2*time.Second, wait(time.Second, "Retry-After: 2"))
}

func TestAResetIsTheLongestWaitOnlyUnderItsOwnPreset(t *testing.T) {
	const backoff = 4 * time.Second
	openAI := func(limit string) func(time.Duration) []string {
		return func(full time.Duration) []string {
			return []string{"x-ratelimit-remaining-" + limit + ": 0", "x-ratelimit-reset-" + limit + ": " + full.String()}
		}
	}
	anthropic := func(full time.Duration) []string {
		return []string{"anthropic-ratelimit-tokens-remaining: 0", "anthropic-ratelimit-tokens-reset: " + noon.Add(full).Format(time.RFC3339)}
	}
	for _, c := range []struct {
		own, other string
		headers    func(full time.Duration) []string
	}{
		{"openai", "anthropic", openAI("requests")},
		{"OpenAI", "anthropic", openAI("tokens")},
		{"openai", "anthropic", openAI("project-tokens")},
		{"anthropic", "openai", anthropic},
	} {
		under := func(presets ...string) *policy.Set {
			return compile(t, policy.Config{Presets: presets, Settings: settings(t, "initial_delay 4s", "random_jitter 0")})
		}
		hintAndWait := func(set *policy.Set, status int, full time.Duration, more ...string) []time.Duration {
			d := decide(set, answered("GET", status, append(more, c.headers(full)...)...), "")
			return []time.Duration{d.Hint, d.Wait.Nominal}
		}
		name := c.headers(0)[0]
		for _, set := range []*policy.Set{under(c.own), under(c.other, c.own)} {
			assert.Equal(t, []time.Duration{0, backoff}, hintAndWait(set, 429, 6*time.Minute), name)
			assert.Equal(t, []time.Duration{0, time.Second}, hintAndWait(set, 429, time.Second), name)
			assert.Equal(t, []time.Duration{0, backoff}, hintAndWait(set, 503, time.Second), name)
			assert.Equal(t, []time.Duration{2 * time.Second, 2 * time.Second}, hintAndWait(set, 429, time.Second, "Retry-After: 2"), name)

			left := answered("GET", 503, c.headers(time.Minute)...)
			left.Canceled = true
			assert.Zero(t, decide(set, left, "").Hint, name)
		}
		for _, set := range []*policy.Set{under(), under(c.other)} {
			assert.Equal(t, []time.Duration{9 * time.Second, 9 * time.Second}, hintAndWait(set, 429, 9*time.Second), name)
			assert.Equal(t, []time.Duration{time.Second, backoff}, hintAndWait(set, 429, time.Second), name)
		}
	}
}

func FuzzHint(f *testing.F) {
	for _, seed := range []string{"0", "1.5", "1e9", "6m0s", `"a";r=0;t=5`, "Mon, 04 Mar 2030 12:00:09 GMT", "9999-12-31T23:59:59Z"} {
		f.Add(seed, "Mon, 01 Jan 0001 00:00:00 GMT")
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		for _, name := range []string{
			"Retry-After", "Retry-After-Ms", "RateLimit", "X-RateLimit-Reset", "X-RateLimit-Reset-After",
			"X-RateLimit-Reset-Tokens", "Anthropic-Ratelimit-Tokens-Reset",
		} {
			failure := answered("GET", 429, name+":"+value, "Date:"+date,
				"X-RateLimit-Remaining: 0", "X-RateLimit-Remaining-Tokens: 0", "Anthropic-Ratelimit-Tokens-Remaining: 0")
			assert.GreaterOrEqual(t, failure.Hint(), time.Duration(0), name)
		}
	})
}
