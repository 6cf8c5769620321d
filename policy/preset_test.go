package policy_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/policy"
)

type presetCase struct {
	name    string
	failure *policy.Failure
	body    string
	want    policy.Reason
}

const (
	events    = "Content-Type: text/event-stream"
	secondary = `{"message":"You have exceeded a secondary rate limit."}`
	tooLarge  = `{"code":"rate_limit_exceeded","message":"Request too large for gpt-4o in organization org-a on tokens per min (TPM): Limit 30000, Requested 35064."}`
)

// asking gives f's request a query and headers.
func asking(f *policy.Failure, query string, headers ...string) *policy.Failure {
	f.Request.URL, f.Request.Header = &url.URL{Path: "/bucket/key", RawQuery: query}, header(headers...)
	return f
}

func presetCases() map[string][]presetCase {
	const (
		lateError = "<?xml version=\"1.0\"?>\n  <Error><Code>InternalError</Code></Error>"
		copying   = "X-Amz-Copy-Source: /bucket/other"
		key       = "Idempotency-Key: k"
		quota     = `{"error":{"details":[{"links":[]},{"violations":[{"quotaId":"RequestsPerMinute"},{"quotaId":"%s"}]}]}}`
	)
	return map[string][]presetCase{
		"openai": {
			{"rate limit", answered("POST", 429), `{"error":{"type":"tokens","code":"rate_limit_exceeded"}}`, retried},
			{"overload", answered("POST", 503), "", retried},
			{"no credit", answered("POST", 429), `{"error":{"type":"insufficient_quota"}}`, policy.Denied},
			{"no balance", answered("POST", 429), `{"error":{"code":"credit_balance_exhausted"}}`, policy.Denied},
			{"usage limit", answered("POST", 429), `{"error":{"code":"organization_usage_limit_exceeded"}}`, policy.Denied},
			{"spend limit", answered("POST", 429), `{"error":{"code":"organization_spend_limit_exceeded"}}`, policy.Denied},
			{"project's limit", answered("POST", 429), `{"error":{"code":"project_spend_limit_exceeded"}}`, policy.Denied},
			{"too large", answered("POST", 429), `{"error":` + tooLarge + `}`, policy.Denied},
			{"a rate limit that quotes that", answered("POST", 429), `{"error":{"message":"Rate limit reached for Request too large"}}`, retried},
			{"an error event without stream", answered("POST", 200, events), "data: {\"error\":{\"type\":\"server_error\"}}\n\n", policy.NotIdempotent},
			{"a stored response that failed", answered("GET", 200), `{"error":{"code":"server_error"}}`, policy.Success},
			{"bad key", answered("POST", 401), `{"error":{"type":"invalid_request_error"}}`, policy.Denied},
			{"a POST that may have run", broken("POST", policy.KindReset), "", policy.NotIdempotent},
		},
		"anthropic": {
			{"overload", answered("POST", 529), `{"error":{"type":"overloaded_error"}}`, retried},
			{"rate limit", answered("POST", 429, "retry-after: 1"), `{"error":{"type":"rate_limit_error"}}`, retried},
			{"overload as the first event", answered("POST", 200, events), "event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n", retried},
			{"overload after output", answered("POST", 200, events), "data: {\"type\":\"message_start\"}\n\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n", policy.Success},
			{"an answer that quotes the word", answered("POST", 200), `{"content":[{"text":"overloaded_error"}]}`, policy.Success},
			{"spend limit", answered("POST", 429), `{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}`, policy.Denied},
			{"contract's limit", answered("POST", 429, "retry-after: 1"), `{"error":{"details":{"error_code":"contract_spend_limit_reached"}}}`, policy.Denied},
			{"billing", answered("POST", 402), `{"error":{"type":"billing_error"}}`, policy.Denied},
		},
		"aws": {
			{"JSON throttle", answered("POST", 400), `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`, retried},
			{"header throttle", answered("POST", 400, "x-amzn-errortype: ThrottlingException:http://internal.amazon.com/"), "", retried},
			{"XML throttle", answered("PUT", 503), `<?xml version="1.0"?><Error><Code>SlowDown</Code></Error>`, retried},
			{"a message that quotes the word", answered("POST", 400), `{"__type":"ValidationException","message":"ThrottlingException"}`, policy.NoMatch},
			{"query throttle", answered("POST", 400, "x-amzn-query-error: RequestThrottled;Sender"), `{"__type":"com.amazonaws.sqs#Other"}`, retried},
			{"CBOR throttle", answered("POST", 400, "Content-Type: application/cbor"), "\xbf\x66__type\x75a#ThrottlingException\xff", retried},
			{"server error", answered("GET", 500), "", retried},
			{"server error after a POST", answered("POST", 500), "", policy.NotIdempotent},
			{"not implemented", answered("GET", 501), "", policy.NoMatch},
			{"slow upload", answered("PUT", 400), `<Error><Code>RequestTimeout</Code></Error>`, retried},
			{"timeout after a POST", answered("POST", 400), `{"__type":"RequestTimeoutException"}`, policy.NotIdempotent},
			{"failed copy", asking(answered("PUT", 200), "", copying), lateError, retried},
			{"failed completion", asking(answered("POST", 200), "uploadId=7"), lateError, retried},
			{"bad completion", asking(answered("POST", 200), "uploadId=7"), `<Error><Code>InvalidPart</Code></Error>`, policy.Success},
			{"an object that is an error", asking(answered("GET", 200), "uploadId=7", copying), lateError, policy.Success},
			{"a function's output", answered("POST", 200), lateError, policy.Success},
			{"quota", answered("POST", 429, "x-amzn-errortype: ServiceQuotaExceededException"), "", policy.Denied},
		},
		"github": {
			{"primary limit", answered("POST", 403, "x-ratelimit-remaining: 0"), "", retried},
			{"secondary limit", answered("GET", 403, "retry-after: 1", "x-ratelimit-remaining: 9"), "", retried},
			{"secondary limit without a hint", answered("POST", 403), secondary, policy.RetryAfterTooLong},
			{"the same as a 429", answered("GET", 429), secondary, policy.RetryAfterTooLong},
			{"GraphQL", answered("POST", 200), `{"data":null,"errors":[{"type":"RATE_LIMITED"}]}`, retried},
			{"GraphQL that ran in part", answered("POST", 200), `{"data":{"a":1},"errors":[{"type":"RATE_LIMITED"}]}`, policy.Success},
			{"a file that looks like that", answered("GET", 200), `{"errors":[{"type":"RATE_LIMITED"}]}`, policy.Success},
			{"forbidden", answered("GET", 403, "x-ratelimit-remaining: 9"), `{"message":"Resource not accessible by integration"}`, policy.Denied},
		},
		"graphql": {
			{"throttled before running", answered("POST", 200), `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`, retried},
			{"throttled after running in part", answered("POST", 200), `{"errors":[{"extensions":{"code":"THROTTLED"}}],"data":{"a":1}}`, policy.Success},
			{"cut before the data could show", answered("POST", 200), `{"errors":[{"extensions":{"code":"THROTTLED"}}],"da`, policy.Success},
			{"429 after running in part", answered("POST", 429), `{"data":{"a":1}}`, policy.Denied},
		},
		"stripe": {
			{"rate limit", answered("POST", 429), "", retried},
			{"key in use", asking(answered("POST", 409), "", key), `{"error":{"code":"idempotency_key_in_use"}}`, retried},
			{"another conflict", asking(answered("POST", 409), "", key), `{"error":{"code":"resource_already_exists"}}`, policy.NoMatch},
			{"server error with a key", asking(answered("POST", 500), "", key), "", retried},
			{"server error without", answered("POST", 500), "", policy.NotIdempotent},
			{"a stored server error", asking(answered("POST", 500, "Stripe-Should-Retry: false"), "", key), "", policy.Denied},
		},
		"gemini": {
			{"overload", answered("POST", 503), "", retried},
			{"quota by the minute", answered("POST", 429), fmt.Sprintf(quota, "TokensPerMinute"), retried},
			{"quota by the day", answered("POST", 429), fmt.Sprintf(quota, "GenerateRequestsPerDayPerProjectPerModel"), policy.Denied},
			{"the same in a list", answered("POST", 429), "[" + fmt.Sprintf(quota, "RequestsPerDay") + "]", policy.Denied},
			{"a long delay", answered("POST", 429), `{"error":{"details":[{"links":[]},{"retryDelay":"41s"}]}}`, policy.RetryAfterTooLong},
		},
		"ratelimited": {
			{"POST", answered("POST", 429), "", retried},
			{"another status", answered("POST", 503), "", policy.NotIdempotent},
		},
		"grpc": {
			{"unavailable, but maybe run", answered("POST", 200, "grpc-status: 14"), "", policy.NotIdempotent},
			{"ok", answered("POST", 200, "grpc-status: 0"), "", policy.Success},
		},
	}
}

func TestPresetsTellPassingFailuresFromLastingOnes(t *testing.T) {
	cases := presetCases()
	for _, name := range policy.PresetNames() {
		require.NotEmpty(t, cases[name], "preset %s has no cases", name)
		set := compile(t, policy.Config{Presets: []string{name}})
		for _, c := range cases[name] {
			assert.Equal(t, c.want, decide(set, c.failure, c.body).Reason, "%s: %s", name, c.name)
		}
		unsent := broken("POST", policy.KindRefused)
		unsent.Unprocessed = true
		assert.Equal(t, retried, decide(set, unsent, "").Reason, name)
	}
}

func TestAPresetNeverDoesWorseThanNone(t *testing.T) {
	failures := []func(string) *policy.Failure{
		func(method string) *policy.Failure { return broken(method, policy.KindReset) },
		func(method string) *policy.Failure { return broken(method, policy.KindRefused) },
	}
	for _, status := range []int{408, 429, 502, 503, 504} {
		failures = append(failures, func(method string) *policy.Failure { return answered(method, status) })
	}
	for _, name := range policy.PresetNames() {
		set := compile(t, policy.Config{Presets: []string{name}})
		for _, first := range failures {
			for _, second := range failures {
				sequence := set.Begin()
				began := next(&sequence, first("GET"), 1, "")
				goesOn := next(&sequence, second("GET"), 2, "")
				assert.Equal(t, []policy.Reason{retried, retried}, []policy.Reason{began.Reason, goesOn.Reason}, name)
				assert.Equal(t, began.Policy, goesOn.Policy, name)
			}
		}
	}
}

func TestNoPresetCostsTooMuchOnTheLargestBodyThatARuleCanSee(t *testing.T) {
	const size = 4 << 20
	filler := strings.Repeat("a", size-100)
	for preset := range presetCases() {
		set := compile(t, policy.Config{Presets: []string{preset}})
		for _, body := range []string{"<html><Code>x</Code>" + filler, `{"error":{"message":"` + filler + `"}}`} {
			f := answered("GET", 503)
			f.Inspect(strings.NewReader(body), size)
			assert.Equal(t, retried, decide(set, f, body).Reason, "%s, %.10s", preset, body)
		}
	}
}

func TestInTheFamilyEachFailureIsJudgedByItsOwnPolicy(t *testing.T) {
	set := compile(t, policy.Config{Presets: []string{"aws", "gemini"}})
	sequence, unsent := set.Begin(), broken("POST", policy.KindRefused)
	unsent.Unprocessed = true
	require.Equal(t, "aws", next(&sequence, unsent, 1, "").Policy)
	assert.Equal(t, policy.NotIdempotent, next(&sequence, broken("POST", policy.KindReset), 2, "").Reason)
	assert.Equal(t, policy.NotIdempotent, next(&sequence, broken("POST", policy.KindTLS), 2, "").Reason, "nothing proves it unsent")
	assert.Equal(t, policy.PolicyMismatch, next(&sequence, answered("POST", 404), 2, "").Reason)
	assert.Equal(t, retried, next(&sequence, answered("POST", 503), 2, "").Reason, "one preset that vouches is enough")
	assert.Equal(t, policy.AttemptsExhausted, next(&sequence, answered("POST", 503), 3, "").Reason, "the count is the first one's")

	sequence = compile(t, policy.Config{Presets: []string{"gemini"}}).Begin()
	require.Equal(t, "default", next(&sequence, broken("GET", policy.KindReset), 1, "").Policy)
	assert.Equal(t, 2*time.Second, next(&sequence, answered("GET", 429), 2, `{"error":{"details":[{"retryDelay":"2s"}]}}`).Hint)
}

func TestRatelimitedRepeatsEveryMethod(t *testing.T) {
	assert.Equal(t, retried, decide(compile(t, policy.Config{Presets: []string{"ratelimited"}}), answered("LOCK", 429), "").Reason)
}

func TestASecondaryLimitWantsAMinuteUnlessItSaysOtherwise(t *testing.T) {
	set := compile(t, policy.Config{Presets: []string{"github"}})
	assert.Equal(t, time.Minute, decide(set, answered("GET", 403), secondary).Hint)
	assert.Equal(t, 3*time.Second, decide(set, answered("GET", 403, "Retry-After: 3"), secondary).Hint)
}

func TestADecisionSaysWhatWasNotCarriedOut(t *testing.T) {
	for name, c := range map[string]struct {
		preset  string
		failure *policy.Failure
		body    string
		want    bool
	}{
		"any 429":                  {"grpc", answered("POST", 429), "", true},
		"an overload":              {"anthropic", answered("POST", 529), "", true},
		"a spent balance":          {"anthropic", answered("POST", 402, "X-Should-Retry: false"), "", true},
		"a throttle":               {"aws", answered("POST", 400), `{"__type":"ThrottlingException"}`, true},
		"a server error":           {"aws", answered("POST", 500), "", false},
		"a wish for a retry":       {"stripe", answered("POST", 500, "Stripe-Should-Retry: true"), "", false},
		"a bad key":                {"openai", answered("POST", 401), `{"error":{"type":"invalid_request_error"}}`, false},
		"a 429 after a part ran":   {"graphql", answered("POST", 429), `{"data":{"a":1}}`, false},
		"an error without a proof": {"openai", broken("POST", policy.KindTLS), "", false},
	} {
		d := decide(compile(t, policy.Config{Presets: []string{c.preset}}), c.failure, c.body)
		assert.Equal(t, c.want, d.Refused, name)
		assert.Equal(t, c.want && name != "any 429", d.Vouched, name)
	}
}

func TestAPresetSavedAsAFileDecidesTheSame(t *testing.T) {
	for name, cases := range presetCases() {
		text, err := policy.Preset(name)
		require.NoError(t, err)
		set := compile(t, policy.Config{Dir: folder(t, "copy.yaml", string(text))})
		for _, c := range cases {
			assert.Equal(t, c.want, decide(set, c.failure, c.body).Reason, "%s: %s", name, c.name)
		}
	}
}

func TestAllPresetsLoadTogether(t *testing.T) {
	set := compile(t, policy.Config{Presets: policy.PresetNames()})
	assert.Equal(t, retried, decide(set, answered("POST", 529), "").Reason)
}

func TestAnUnknownPresetListsTheKnownOnes(t *testing.T) {
	_, err := policy.New(policy.Config{Presets: []string{"../openai"}})
	assert.ErrorContains(t, err, "anthropic")
}

func TestADeadKeyIsToldFromABadRequest(t *testing.T) {
	const (
		noCredit = "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade or purchase credits."
		unknown  = ": Extra inputs are not permitted"
	)
	saying := func(message string) string { return fmt.Sprintf(`{"error":{"message":%q}}`, message) }
	because := func(reason string) string {
		return fmt.Sprintf(`{"error": {"details": [{"locale": "en-US"}, {"reason": %q}]}}`, reason)
	}
	for preset, isDead := range map[string]map[string]bool{
		"anthropic": {
			saying(noCredit): true,
			saying("This organization has been disabled."):                                                                 true,
			saying("You have reached your specified workspace API usage limits."):                                          true,
			saying("You have reached your specified API usage limits. You will regain access on 2030-04-01 at 00:00 UTC."): true,

			saying("max_tokens: Field required"):         false,
			saying("Unexpected value " + noCredit):       false,
			saying(noCredit + unknown):                   false,
			saying(noCredit + "\n" + unknown):            false,
			saying(noCredit + strings.Repeat("a", 1000)): false,
		},
		"gemini": {
			because("API_KEY_INVALID"):                        true,
			because("API_KEY_EXPIRED"):                        true,
			"[" + because("API_KEY_INVALID") + "]":            true,
			"[" + saying("Please pass a valid API key") + "]": true,

			because("RESOURCE_PROJECT_INVALID"):                                          false,
			saying(`Unknown name "API_KEY_INVALID"`):                                     false,
			saying("Unknown name Please pass a valid API key"):                           false,
			saying("Please pass a valid API key is no field"):                            false,
			`{"error":{"details":[{"fieldViolations":[{"reason":"API_KEY_INVALID"}]}]}}`: false,
		},
		"openai": {
			`{"error":{"code":"billing_hard_limit_reached"}}`: true,
			`{"error":{"code":"billing_not_active"}}`:         true,

			`{"error":{"code":"unknown_parameter","param":"billing_not_active"}}`: false,
		},
	} {
		set := compile(t, policy.Config{Presets: []string{preset}})
		for body, dead := range isDead {
			d, want := decide(set, answered("POST", 400), body), policy.NoMatch
			if dead {
				want = policy.Denied
			}
			assert.Equal(t, []any{want, dead, dead}, []any{d.Reason, d.Refused, d.Vouched}, body)
		}
	}
}

func TestARequestThatIsTooLargeMakesNobodyWait(t *testing.T) {
	const body = `{"error":` + tooLarge + `}`
	set := compile(t, policy.Config{Presets: []string{"openai"}})
	for _, headers := range [][]string{
		{"Retry-After: 20"},
		{"Retry-After-Ms: 20000", "X-Should-Retry: true"},
		{"Retry-After: 20", "X-Should-Retry: false"},
		{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 20"},
	} {
		d := decide(set, answered("POST", 429, headers...), body)
		assert.Equal(t, []any{policy.Denied, time.Duration(0), true}, []any{d.Reason, d.Hint, d.Vouched}, headers)
		assert.Equal(t, 20*time.Second, decide(set, answered("POST", 429, headers...), `{"error":{"code":"insufficient_quota"}}`).Hint, headers)

		left := answered("POST", 429, headers...)
		left.Canceled = true
		assert.Zero(t, decide(set, left, body).Hint, headers)
	}

	for _, event := range []string{body, `{"type":"error",` + tooLarge[1:], `{"type":"response.failed","response":` + body + `}`} {
		held := answered("POST", 200, events, "Retry-After: 20")
		require.True(t, set.AwaitContent(held, strings.NewReader(data(`{"type":"response.created"}`, event)), 1<<10))
		for _, f := range []*policy.Failure{held, answered("POST", 200, events, "Retry-After: 20")} {
			d := decide(set, f, data(event))
			assert.Equal(t, policy.Denied, d.Reason, event)
			assert.Zero(t, d.Hint, event)
		}
	}
}
