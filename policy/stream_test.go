package policy_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/policy"
)

func data(payloads ...string) string { return "data: " + strings.Join(payloads, "\n\ndata: ") + "\n\n" }

func hasContent(set *policy.Set, stream io.Reader, limit int64) bool {
	return set.AwaitContent(answered("POST", 200, events), stream, limit)
}

func TestPresetsKnowTheirPreludes(t *testing.T) {
	chunk := func(choice string) string { return `{"object":"chat.completion.chunk","choices":[` + choice + `]}` }
	block := func(content string) string { return `{"type":"content_block_start","content_block":` + content + `}` }
	item := func(step, item string) string {
		return `{"type":"response.output_item.` + step + `","item":` + item + `}`
	}
	part := func(of, part string) string { return `{"type":"response.` + of + `_part.added","part":` + part + `}` }
	for preset, isContent := range map[string]map[string]bool{
		"openai": {
			`{"type":"response.created"}`:           false,
			`{"type":"response.in_progress"}`:       false,
			chunk(`{"delta":{"role":"assistant"}}`): false,
			chunk(`{"delta": {"role": "assistant", "content": "", "refusal": null}, "finish_reason": null}`): false,

			`{"type":"response.output_text.delta","delta":"Hi"}`:              true,
			chunk(`{"delta":{"role":"assistant","content":"Hi"}}`):            true,
			chunk(`{"delta":{"role":"assistant","content":"assistant"}}`):     true,
			chunk(`{"delta":{"role":"assistant","reasoning":"Hm"}}`):          true,
			chunk(`{"delta":{"role":"assistant","tool_calls":[{"id":"a"}]}}`): true,
			chunk(`{"delta":{"role":"assistant"},"finish_reason":"stop"}`):    true,
			"[DONE]": true,

			item("added", `{"type":"message","role":"assistant","content":[ ]}`):         false,
			item("added", `{"type":"reasoning","summary":[]}`):                           false,
			item("done", `{"type":"reasoning","summary":[],"encrypted_content":"gAAA"}`): false,
			part("content", `{"type":"output_text","text":"","annotations":[]}`):         false,
			part("content", `{"type":"refusal","refusal":""}`):                           false,
			part("reasoning_summary", `{"type":"summary_text","text":""}`):               false,
			`{"choices":[],"usage":null,"prompt_filter_results":[{"prompt_index":0}]}`:   false,

			item("added", `{"type":"message","content":[{"type":"output_text","text":"Hi"}]}`): true,
			item("done", `{"type":"reasoning","summary":[{"text":"Hm"}]}`):                     true,
			item("added", `{"type":"function_call","name":"get_weather","arguments":""}`):      true,
			item("added", `{"type":"mcp_call"}`):                                               true,
			part("content", `{"type":"output_text","text":"Hi"}`):                              true,
			part("content", `{"type":"refusal","refusal":"No"}`):                               true,
			part("content", `{"type":"audio","data":"AAAA"}`):                                  true,
			`{"choices":[],"usage":{"total_tokens":9}}`:                                        true,
			`{"choices":[],"error":{"code":"server_error"}}`:                                   true,
		},
		"anthropic": {
			`{"type":"ping"}`:                          false,
			`{"type":"message_start"}`:                 false,
			block(`{"type":"text","text":""}`):         false,
			block(`{"type":"thinking","thinking":""}`): false,

			block(`{"type":"text","text":"Hi"}`):              true,
			block(`{"type":"tool_use","name":"get_weather"}`): true,
			`{"type":"content_block_delta"}`:                  true,
		},
	} {
		set := compile(t, policy.Config{Presets: []string{preset}})
		for payload, want := range isContent {
			assert.Equal(t, want, hasContent(set, strings.NewReader(data(payload)), 1<<10), payload)
		}
	}
}

func TestPoliciesSeeTheFirstEventThatIsNoPrelude(t *testing.T) {
	set := compile(t, policy.Config{Presets: []string{"openai", "anthropic"}})
	for payload, want := range map[string]policy.Reason{
		`{"type":"error","error":{"type":"overloaded_error"}}`:                    retried,
		`{"type":"error","error":{"type":"api_error"}}`:                           retried,
		`{"type":"error","code":"rate_limit_exceeded"}`:                           retried,
		`{"error":{"type":"server_error","code":null}}`:                           retried,
		`{"type":"response.failed","response":{"error":{"code":"server_error"}}}`: retried,
		`{"type":"error","error":{"code":"insufficient_quota"}}`:                  policy.Denied,
		`{"type":"error","code":"invalid_prompt"}`:                                policy.Success,
		`{"type":"response.output_text.delta","delta":"server_error"}`:            policy.Success,
	} {
		f := answered("POST", 200, events)
		stream := ": hello\n\nevent: tick\n\ndata:\n\n" + data(`{"type":"response.created"}`, `{"type":"ping"}`, payload)
		require.True(t, set.AwaitContent(f, iotest.OneByteReader(strings.NewReader(stream)), 1<<10))
		d := decide(set, f, "")
		assert.Equal(t, want, d.Reason, payload)
		assert.False(t, d.Refused, "the stream had begun")
	}
}

func TestGeminisErrorAsTheFirstEventIsAFailure(t *testing.T) {
	const bare = "{\n  \"error\": {\n    \"code\": 503\n  }\n}"
	set := compile(t, policy.Config{Presets: []string{"gemini"}})
	for stream, want := range map[string]policy.Reason{
		data(`{"error":{"code":503,"status":"UNAVAILABLE"}}`):                                    retried,
		data(`[{"error":{"code":500}}]`):                                                         retried,
		data(`{"error":{"code":429,"details":[{"retryDelay":"41s"}]}}`):                          policy.RetryAfterTooLong,
		data(`{"error":{"code":429,"details":[{"violations":[{"quotaId":"RequestsPerDay"}]}]}}`): policy.Denied,
		data(`{"error":{"code":400}}`):                                                           policy.Success,
		data(`{"candidates":[]}`) + bare:                                                         policy.Success,

		bare:        retried,
		bare + "\n": retried,
		": hello\n\n{\"note\":1}\n\n" + bare + "\r\n\r\n": retried,
	} {
		held := answered("POST", 200, events)
		require.True(t, set.AwaitContent(held, strings.NewReader(stream), 1<<10), stream)
		assert.Equal(t, want, decide(set, held, "").Reason, stream)
		assert.Equal(t, want, decide(set, answered("GET", 200, events), stream).Reason, stream)
	}
	assert.Equal(t, policy.NotIdempotent, decide(set, answered("POST", 200, events), bare).Reason, "the model may have begun")
	sequence := set.Begin()
	assert.Equal(t, policy.Success, sequence.Decide(answered("POST", 200)).Reason, "no other 200 is read")
}

func TestAnEventThatWasCutOffIsNoContent(t *testing.T) {
	set := compile(t, policy.Config{})
	const start = "data: {\"a\":1}\n"
	assert.False(t, hasContent(set, io.MultiReader(strings.NewReader(start), iotest.ErrReader(io.ErrUnexpectedEOF)), 100))
	assert.False(t, hasContent(set, strings.NewReader(start+"\n"), int64(len(start))))
	assert.True(t, hasContent(set, strings.NewReader(start), 100), "a clean end closes the last event")
}

func TestPreludesComeFromTheConfigurationAndFromFiles(t *testing.T) {
	file := `{apiVersion: caddy-retry/v1, kind: Policy, spec: {policies: {
		mine: {on: http.post.error, action: retry, prelude: "input.output == 'data: b'", with: {max_attempts: 2, retry_after: 4}},
		gets: {on: http.get.error, action: retry, prelude: "true", with: {max_attempts: 2}},
		unselected: {on: http.*.error, match: {tags: x}, action: retry, prelude: "true", with: {max_attempts: 2}}}}}`
	set := compile(t, policy.Config{Prelude: "input.output == 'data: a'", Dir: folder(t, "a.yaml", strings.ReplaceAll(file, "\t", " "))})
	assert.False(t, hasContent(set, strings.NewReader(data("a", "b")), 100))
	assert.True(t, hasContent(set, strings.NewReader(data("a", "b", "c")), 100))
	assert.Equal(t, "4s", decide(set, answered("POST", 429), "").Hint.String())
}

func TestAPreludeThatFailsStopsTheRetries(t *testing.T) {
	set, f := compile(t, policy.Config{Prelude: "int(input.response.json('n')) == 0"}), answered("POST", 200, events)
	require.True(t, set.AwaitContent(f, strings.NewReader(data(`{"n":"secret"}`)), 100))
	d := decide(set, f, "")
	require.Equal(t, policy.RuleError, d.Reason)
	assert.NotContains(t, d.Err.Error(), "secret")
}
