package sdktest_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forValue answers the requests that have one value in a header in its own way.
func forValue(header, value string, theirs, others http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(header) == value {
			theirs(w, r)
		} else {
			others(w, r)
		}
	}
}

func (m *mock) countByAuthorization() map[string]int {
	counts := map[string]int{}
	for _, h := range m.hits() {
		for _, value := range h.Header.Values("Authorization") {
			counts[value]++
		}
	}
	return counts
}

func complete(t *testing.T, client *openai.Client) error {
	_, err := client.Chat.Completions.New(t.Context(), chat, option.WithMaxRetries(0))
	return err
}

func TestAKeyThatIsOfNoUseDropsOutOfThePool(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		refusal http.HandlerFunc
		hits    int
	}{
		"limited": {rateLimit("20"), 1},
		"spent":   {noCredit, 3},
		"revoked": {answer(401, `{"error":{"type":"invalid_request_error","code":"invalid_api_key"}}`), 3},
	} {
		api := newMock(t, forValue("Authorization", "Bearer key-1", c.refusal, completion))
		client := newOpenAI(load(t, "credentials.md", "Several API keys").serve(t, api), "the client's own")
		for range 10 {
			require.NoError(t, complete(t, client), name)
		}
		assert.Equal(t, map[string]int{"Bearer key-1": c.hits, "Bearer key-2": 10}, api.countByAuthorization(), name)
	}
}

func TestAConversationKeepsToOneKeyUntilThatIsSpent(t *testing.T) {
	t.Parallel()
	message := answer(200, `{"type":"message","content":[{"type":"text","text":"Hi"}]}`)
	spent := answer(400, `{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low to access the API."}}`)
	api := newMock(t, message, message, message, spent, message)
	client := anthropic.NewClient(
		anthropicoption.WithBaseURL(load(t, "credentials.md", "Keeping a conversation on one key").serve(t, api)),
		anthropicoption.WithAPIKey("own"), anthropicoption.WithAuthToken("own"), anthropicoption.WithMaxRetries(0), anthropicoption.WithHeader("X-Session-Id", "7"))
	for range 4 {
		_, err := client.Messages.New(t.Context(), anthropic.MessageNewParams{Model: "large", MaxTokens: 10})
		require.NoError(t, err)
	}
	var keys []string
	for _, h := range api.hits() {
		keys = append(keys, h.Header.Values("X-Api-Key")...)
	}
	require.Len(t, keys, 5)
	assert.Equal(t, slices.Repeat(keys[:1], 4), keys[:4])
	assert.ElementsMatch(t, []string{"key-1", "key-2"}, keys[3:])
	assert.Empty(t, api.countByAuthorization())
}

const teams = "Keys, a second provider, and a quota for each team"

func TestATeamHasOneQuotaHoweverManyKeysThereAre(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	held := forValue("X-Hold", "yes", func(w http.ResponseWriter, r *http.Request) {
		<-release
		completion(w, r)
	}, completion)
	first, second := newMock(t, held), newMock(t, held)
	url := load(t, "credentials.md", teams).serve(t, first, second)
	assert.ErrorContains(t, complete(t, newOpenAI(url, "a stranger")), "401")

	busy := new(openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("search"), option.WithHeader("X-Hold", "yes")))
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() { assert.NoError(t, complete(t, busy)) })
	}
	assert.Eventually(t, func() bool { return len(first.hits())+len(second.hits()) >= 7 }, 20*time.Second, 10*time.Millisecond)
	assert.NoError(t, complete(t, newOpenAI(url, "support")))
	assert.Equal(t, map[string]int{"Bearer key-1": 3, "Bearer key-2": 3}, first.countByAuthorization())
	assert.Equal(t, map[string]int{"Bearer groq-key": 2}, second.countByAuthorization())
	close(release)
	calls.Wait()
}

func TestARequestLeavesAProviderThatHasNoKeyForIt(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]http.HandlerFunc{"limited": rateLimit("20"), "spent": noCredit, "revoked": answer(401, "{}")} {
		first, second := newMock(t, failure), newMock(t, completion)
		require.NoError(t, complete(t, newOpenAI(load(t, "credentials.md", teams).serve(t, first, second), "search")), name)
		assert.Equal(t, map[string]int{"Bearer key-1": 1, "Bearer key-2": 1}, first.countByAuthorization(), name)
		assert.Contains(t, second.hits()[0].body, `"model":"groq-model"`, name)
	}
}

func TestAnSDKWorksThroughOAuth2AndARevokedToken(t *testing.T) {
	t.Parallel()
	token := func(n int) http.HandlerFunc {
		return answer(200, fmt.Sprintf(`{"access_token":"t%d","token_type":"bearer","expires_in":3600}`, n))
	}
	api, issuer := newMock(t, completion, answer(401, "{}"), completion), newMock(t, token(1), token(2))
	client := newOpenAI(load(t, "credentials.md", "OAuth2").serve(t, api, issuer), "the client's own")
	for range 3 {
		require.NoError(t, complete(t, client))
	}
	assert.Equal(t, map[string]int{"Bearer t1": 2, "Bearer t2": 2}, api.countByAuthorization())

	require.Len(t, issuer.hits(), 2)
	asked := issuer.hits()[0]
	id, secret, _ := asked.BasicAuth()
	form, _ := url.ParseQuery(asked.body)
	assert.Equal(t, []string{"/oauth/token", "shop", "client-secret"}, []string{asked.URL.Path, id, secret})
	assert.Equal(t, url.Values{"grant_type": {"client_credentials"}, "scope": {"orders.read orders.write"}, "audience": {"orders"}}, form)
}
