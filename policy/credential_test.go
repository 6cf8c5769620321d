package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/policy"
)

func TestWhatBlamesAKey(t *testing.T) {
	const invalid, throttled = policy.CredentialInvalid, policy.CredentialThrottled
	for _, c := range []struct {
		preset, rule string
		status       int
		body         string
		want         policy.CredentialFault
	}{
		{"", "", 401, "", invalid},
		{"", "", 429, "", throttled},
		{"", "", 403, "", ""},
		{"", "", 503, "", ""},
		{"openai", "", 429, `{"error":{"code":"insufficient_quota"}}`, invalid},
		{"openai", "", 403, `{"error":{"type":"request_forbidden"}}`, ""},
		{"anthropic", "", 400, `{"error":{"message":"Your credit balance is too low to access the API."}}`, invalid},
		{"anthropic", "", 402, "", invalid},
		{"anthropic", "", 400, `{"error":{"message":"max_tokens: too large"}}`, ""},
		{"anthropic", "", 200, `{"error":{"details":{"error_code":"contract_spend_limit_reached"}}}`, ""},
		{"gemini", "", 400, `{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}`, invalid},
		{"gemini", "", 429, `{"error":{"details":[{"violations":[{"quotaId":"RequestsPerDay"}]}]}}`, invalid},
		{"github", "", 403, `{"message":"You have exceeded a secondary rate limit."}`, throttled},
		{"github", "", 403, `{"message":"Must have admin rights"}`, ""},
		{"graphql", "true", 429, `{"data":{"charged":true}}`, ""},

		{"", "input.output.contains('revoked')", 403, "revoked", invalid},
		{"", "input.output.contains('revoked')", 429, "revoked", invalid},
		{"", "input.output.contains('revoked')", 200, "a text about a revoked key", ""},
		{"", "input.response.status == 200 && input.output == 'revoked'", 200, "revoked", invalid},
		{"", "input.response.status == 200 && input.output == 'revoked'", 200, "fine", ""},
	} {
		config := policy.Config{Credentials: policy.Credentials{Keys: true, Invalid: c.rule}}
		if c.preset != "" {
			config.Presets = []string{c.preset}
		}
		set := compile(t, config)
		d := decide(set, answered("POST", c.status), c.body)
		assert.Equal(t, c.want, d.Credential, c)
		assert.True(t, c.want == "" || d.Vouched && set.MayFail(c.status), c)

		config.Credentials = policy.Credentials{}
		assert.Empty(t, decide(compile(t, config), answered("POST", c.status), c.body).Credential, c)
	}
}

func TestTheRuleForAnInvalidCredentialDeniesNoNetworkError(t *testing.T) {
	set := compile(t, policy.Config{Credentials: policy.Credentials{Keys: true, Invalid: "input.response.status != 404"}})
	assert.Equal(t, retried, decide(set, broken("GET", policy.KindReset), "").Reason)
}

func TestPresetsSayWhereAKeyGoes(t *testing.T) {
	for preset, want := range map[string][2]string{
		"openai": {"Authorization", "Bearer"}, "anthropic": {"X-Api-Key"}, "gemini": {"X-Goog-Api-Key"},
		"github": {"Authorization", "Bearer"}, "stripe": {"Authorization", "Bearer"}, "grpc": {},
	} {
		name, prefix := compile(t, policy.Config{Presets: []string{"ratelimited", preset}}).CredentialHeader()
		assert.Equal(t, want, [2]string{name, prefix}, preset)
	}
}

func TestAFileWithAFaultyWordOnCredentialsIsRefused(t *testing.T) {
	for field, want := range map[string]string{
		"credential: dead":                "want invalid or throttled",
		"credential_header: 'X-Key: a b'": "want a header's name",
	} {
		_, err := policy.New(policy.Config{Dir: folder(t, "a.yaml",
			"{apiVersion: caddy-retry/v1, kind: Policy, spec: {policies: {a: {on: http.*.error, action: deny, "+field+"}}}}")})
		assert.ErrorContains(t, err, want)
	}
}
