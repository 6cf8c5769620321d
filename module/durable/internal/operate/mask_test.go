package operate

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

func TestHeadersThatMayHoldACredentialAreMasked(t *testing.T) {
	request := &queue.Request{Header: http.Header{}, Placeholders: map[string]string{"http.request.header.callback": "http://a"}}
	masked := []string{
		"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Apikey", "X-Goog-Api-Key", "X-Amz-Security-Token", "X-Auth-Email", "X-Client-Secret",
		"Stripe-Signature", "X-Hub-Signature-256", "X-Shopify-Hmac-Sha256", "Paypal-Transmission-Sig", "Cf-Access-Jwt-Assertion", "X-Password", "Private", "Callback",
	}
	shown := []string{"Content-Type", "Idempotency-Key", "User-Agent", "X-Github-Event", "Webhook-Id", "X-Design"}
	want := http.Header{}
	for _, name := range masked {
		request.Header[name], want[name] = []string{"a", "b"}, []string{Masked, Masked}
	}
	for _, name := range shown {
		request.Header[name], want[name] = []string{"a"}, []string{"a"}
	}
	assert.Equal(t, want, newMask(request, []string{"Private"}).header(request.Header))
}

func TestOfAQueryOnlyTheNamesAreShown(t *testing.T) {
	m := newMask(&queue.Request{}, nil)
	for uri, want := range map[string]string{
		"/a/b": "/a/b", "/a?": "/a", "/a?x=1&y=2=3": "/a?x=[masked]&y=[masked]", "/a?token": "/a?[masked]", "/a?dG9rZW4=": "/a?[masked]",
		"https://ann:pw@host/a?x=1": "https://[masked]@host/a?x=[masked]",
	} {
		assert.Equal(t, want, m.address(uri))
		assert.Equal(t, want, m.header(http.Header{"Referer": {uri}}).Get("Referer"))
	}
}

func TestACredentialIsMaskedWhereABodyRepeatsIt(t *testing.T) {
	m := newMask(&queue.Request{
		URI: "/?access_token=in%20the%20query&page=second-page",
		Header: http.Header{
			"Authorization":       {"Bearer sk_live_12345"},
			"Proxy-Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte("ann:her password"))},
			"Cookie":              {"theme=dark; id=the-session"},
			"X-Event":             {"invoice.paid"},
		},
		NoticePlaceholders: map[string]string{"retry.json.callback": "https://chat/T01/a&b"},
	}, []string{"X-Event"})
	for text, want := range map[string]string{
		"Invalid key: sk_live_12345.":    "Invalid key: [masked].",
		"her password, the-session":      "[masked], [masked]",
		"in the query; page=second-page": "[masked]; [masked]",
		`"https:\/\/chat\/T01\/a&b"`:     `"[masked]"`,
		`"https://chat/T01/a\u0026b"`:    `"[masked]"`,
		"dark invoice.paid second-page":  "dark invoice.paid second-page",
	} {
		assert.Equal(t, want, m.body(text, false))
	}
	assert.Equal(t, "key: [masked]", m.body("key: sk_live_123", true))
}

func TestABodyIsTextUnlessItIsNot(t *testing.T) {
	m := newMask(&queue.Request{}, nil)
	for body, want := range map[string]Body{
		"":                 {Text: new("")},
		"a\tb\r\n":         {Text: new("a\tb\r\n")},
		"\xff":             {Binary: []byte("\xff")},
		"a\x00":            {Binary: []byte("a\x00")},
		"1234567€":         {Text: new("1234567"), Truncated: true},
		"\xff2345678 more": {Binary: []byte("\xff2345678"), Truncated: true},
	} {
		got, err := bodyOf(strings.NewReader(body), 8, false, m)
		require.NoError(t, err)
		assert.Equal(t, want, got, body)
	}
}

func TestASenderCannotMakeMaskingSearchForEndlessSecrets(t *testing.T) {
	r := &queue.Request{Header: http.Header{}}
	for i := range 2000 {
		r.Header.Add("X-Token", "a long secret "+strconv.Itoa(i))
	}
	m := newMask(r, nil)
	assert.Len(t, m.secrets, mostSecrets)
	assert.Equal(t, Masked, m.header(r.Header)["X-Token"][1999], "each is still masked in its own place")
}
