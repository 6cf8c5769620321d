package sdktest_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASecondProviderGetsItsOwnKeyPathAndModel(t *testing.T) {
	t.Parallel()
	for _, failure := range []http.HandlerFunc{stream(drop, roleChunk), answer(500, `{"error":{"type":"server_error"}}`)} {
		first, second := newMock(t, failure), newMock(t, stream(end, roleChunk, textChunk, "[DONE]"))
		client := newOpenAI(load(t, "fallback.md", "A second provider").serve(t, first, second), "the client's own")
		client.Chat.Completions.Options = append(client.Chat.Completions.Options, option.WithOrganization("org"))
		assert.Equal(t, "Hi", chatText(t, client))

		require.Len(t, second.hits(), 1)
		before, after := first.hits()[0], second.hits()[0]
		assert.Equal(t, strings.Replace(before.body, "gpt-large", "groq-model", 1), after.body)
		assert.Equal(t, "/openai/v1/chat/completions", after.URL.Path)
		assert.Equal(t, []string{"Bearer groq-key"}, after.Header["Authorization"])
		assert.Equal(t, []string{"org", ""}, []string{before.Header.Get("OpenAI-Organization"), after.Header.Get("OpenAI-Organization")})
	}
}
