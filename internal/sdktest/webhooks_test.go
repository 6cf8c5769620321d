package sdktest_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	paddle "github.com/PaddleHQ/paddle-go-sdk/v4"
	"github.com/google/go-github/v93/github"
	"github.com/slack-go/slack"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85/webhook"
)

const (
	webhookSecret = "whsec_YSBzZWNyZXQgZm9yIHRlc3Rz"
	webhookEvent  = `{"id":"evt_1","event_id":"evt_1","notification_id":"evt_1","event":{"id":"evt_1"}}`
)

func hexMAC(h func() hash.Hash, text string) string {
	mac := hmac.New(h, []byte(webhookSecret))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func standardCheck(r *http.Request, body string) error {
	library, err := standardwebhooks.NewWebhook(webhookSecret)
	if err != nil {
		return err
	}
	return library.Verify([]byte(body), r.Header)
}

// vendors sign with their library where it can. The others' signatures count because their library accepts them.
var vendors = map[string]struct {
	sign  func(at time.Time) []string
	check func(r *http.Request, body string) error
}{
	"stripe": {
		func(at time.Time) []string {
			signed := webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: []byte(webhookEvent), Secret: webhookSecret, Timestamp: at})
			return []string{"Stripe-Signature: " + signed.Header}
		},
		func(r *http.Request, body string) error {
			return webhook.ValidatePayload([]byte(body), r.Header.Get("Stripe-Signature"), webhookSecret)
		},
	},
	"standard": {
		func(at time.Time) []string {
			library, _ := standardwebhooks.NewWebhook(webhookSecret)
			signature, _ := library.Sign("msg_1", at, []byte(webhookEvent))
			return []string{"Webhook-Id: msg_1", fmt.Sprint("Webhook-Timestamp: ", at.Unix()), "Webhook-Signature: " + signature}
		},
		standardCheck,
	},
	"slack": {
		func(at time.Time) []string {
			return []string{fmt.Sprint("X-Slack-Request-Timestamp: ", at.Unix()), "X-Slack-Signature: v0=" + hexMAC(sha256.New, fmt.Sprint("v0:", at.Unix(), ":", webhookEvent))}
		},
		func(r *http.Request, body string) error {
			verifier, err := slack.NewSecretsVerifier(r.Header, webhookSecret)
			if err != nil {
				return err
			}
			_, _ = verifier.Write([]byte(body))
			return verifier.Ensure()
		},
	},
	"github": {
		func(time.Time) []string {
			return []string{github.SHA256SignatureHeader + ": sha256=" + hexMAC(sha256.New, webhookEvent), github.DeliveryIDHeader + ": guid"}
		},
		func(r *http.Request, _ string) error {
			_, err := github.ValidatePayload(r, []byte(webhookSecret))
			return err
		},
	},
	"paddle": {
		func(at time.Time) []string {
			return []string{fmt.Sprintf("Paddle-Signature: ts=%d;h1=%s", at.Unix(), hexMAC(sha256.New, fmt.Sprint(at.Unix(), ":", webhookEvent)))}
		},
		func(r *http.Request, _ string) error {
			matches, err := paddle.NewWebhookVerifier(webhookSecret, paddle.VerifierWithTimestampTolerance(5*time.Minute)).Verify(r)
			if !matches && err == nil {
				return errors.New("the signature does not match")
			}
			return err
		},
	},
}

func eventFor(t *testing.T, url string, header ...string) *http.Request {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(webhookEvent))
	require.NoError(t, err)
	for _, line := range append(header, "Content-Type: application/json") {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func exchange(t *testing.T, r *http.Request) (status int, body string) {
	t.Helper()
	response, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func member(t *testing.T, object, name string) string {
	t.Helper()
	var members map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(object), &members), object)
	return strings.Trim(string(members[name]), `"`)
}

func (m *mock) await(t *testing.T, n int) hit {
	t.Helper()
	require.Eventually(t, func() bool { return len(m.hits()) >= n }, time.Minute, 10*time.Millisecond)
	h := m.hits()[n-1]
	h.Body = io.NopCloser(strings.NewReader(h.body))
	return h
}

// An event that was signed an hour ago stands in for one that has waited through an outage of an hour.
func TestWebhooksPassEachVendorsLibraryInBothDirections(t *testing.T) {
	t.Parallel()
	for name, vendor := range vendors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app, tolerance := newMock(t, answer(404, ""), answer(200, "")), " {\ntolerance 2h\n}"
			fresh, old := vendor.sign(time.Now()), vendor.sign(time.Now().Add(-time.Hour))
			require.NoError(t, vendor.check(eventFor(t, "/", fresh...), webhookEvent))
			if name == "github" {
				tolerance = ""
			} else {
				require.Error(t, vendor.check(eventFor(t, "/", old...), webhookEvent))
			}
			url := load(t, "webhooks.md", "Taking webhooks in").with(t, "app:8000", "https://app").
				with(t, "verify stripe {env.STRIPE_WEBHOOK_SECRET}", "verify "+name+" {env.STRIPE_WEBHOOK_SECRET}"+tolerance).serve(t, app) + "/stripe"

			status, first := exchange(t, eventFor(t, url, old...))
			assert.Equal(t, map[bool]int{false: 202, true: 200}[name == "paddle"], status)
			_, repeat := exchange(t, eventFor(t, url, fresh...))
			assert.Equal(t, member(t, first, "id"), member(t, repeat, "id"))
			late := app.await(t, 2)
			assert.NoError(t, vendor.check(late.Request, late.body))
		})
	}
}

func TestWebhooksFromASenderThatIsDescribed(t *testing.T) {
	t.Parallel()
	app := newMock(t, answer(200, ""))
	url := load(t, "webhooks.md", "Senders").with(t, "app:8000", "https://app").serve(t, app)
	signature := "sha512=" + hexMAC(sha512.New, webhookEvent)
	status, body := exchange(t, eventFor(t, url, "X-Signature: "+signature))
	assert.Equal(t, "200 OK", fmt.Sprint(status, " ", body))
	assert.Equal(t, signature, app.await(t, 1).Header.Get("X-Signature"))
}

const allowLoopback = " {\nallow 127.0.0.1\n}"

func TestWebhooksThatGoOutPassTheStandardLibrary(t *testing.T) {
	t.Parallel()
	customer, chat := newMock(t, answer(503, ""), answer(410, "")), newMock(t, answer(200, "ok"))
	url := load(t, "webhooks.md", "Sending webhooks out").with(t, "headers Webhook-Event", "headers Webhook-Event\nallow 127.0.0.1").
		with(t, "{env.CHAT_WEBHOOK_URL}", "https://chat/services/token"+allowLoopback).with(t, "initial_delay 5s", "initial_delay 1s").serve(t, chat)
	status, _ := exchange(t, eventFor(t, url, "Webhook-Url: "+customer.URL, "Webhook-Secret: "+webhookSecret, "Customer: acme", "Webhook-Event: paid"))
	require.Equal(t, http.StatusAccepted, status)
	for n := range 2 {
		h := customer.await(t, n+1)
		assert.NoError(t, standardCheck(h.Request, h.body))
		assert.Equal(t, "paid", h.Header.Get("Webhook-Event"))
	}
	var message slack.WebhookMessage
	require.NoError(t, json.Unmarshal([]byte(chat.await(t, 1).body), &message))
	assert.Contains(t, message.Text, "paused its deliveries for `acme`")
}

func TestALongJobCallsBackAndHasItsResultFetched(t *testing.T) {
	t.Parallel()
	renderer, caller := newMock(t, answer(503, ""), answer(200, "a video")), newMock(t, answer(200, ""))
	url := load(t, "webhooks.md", "A long job with a callback").with(t, "renderer:8000", "https://renderer").
		with(t, "{header.Callback-Url}", "{header.Callback-Url}"+allowLoopback).serve(t, renderer)
	_, receipt := exchange(t, eventFor(t, url, "Callback-Url: "+caller.URL))
	notice := caller.await(t, 1)
	assert.NoError(t, standardCheck(notice.Request, notice.body))
	assert.Equal(t, "delivered "+member(t, receipt, "id"), member(t, notice.body, "event")+" "+member(t, notice.body, "id"))

	fetch, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"?retry_response="+member(t, notice.body, "id"), nil)
	require.NoError(t, err)
	_, result := exchange(t, fetch)
	assert.Equal(t, "a video", result)
}
