package secrets

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/credential/credentialtest"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/policy"
)

// fileEvents keeps what it is told about a file.
type fileEvents struct {
	credentialtest.Events
	reads chan string
}

func (e *fileEvents) KeyFileRead(_ string, keys int, err error) {
	e.reads <- fmt.Sprint(keys, " ", err)
}
func (*fileEvents) KeyRepeated(string, string) {}

func save(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func open(t *testing.T, path string) (credential.Source, *fileEvents, error) {
	t.Helper()
	c := config.Config{Name: t.Name(), Credentials: config.Credentials{File: path}}
	values, err := c.Compile()
	require.NoError(t, err)
	policies, err := policy.New(values.Policies)
	require.NoError(t, err)
	holder, events := new(lifecycle.Holder), &fileEvents{reads: make(chan string, 10)}
	t.Cleanup(holder.Release)
	source, err := Setup{c.Credentials, values, policies, holder, events}.Source()
	return source, events, err
}

// keysOf gives each key as its name and its header.
func keysOf(source credential.Source) (keys []string) {
	for range source.Status() {
		g, header := source.Begin(credential.Caller{}).Take(), map[string][]string{}
		g.Apply(header)
		keys = append(keys, g.Name+"="+header["Authorization"][0])
	}
	return keys
}

func TestAFileGivesTheSameKeysHoweverItWasSaved(t *testing.T) {
	const clean = "a one\nb two\nthree\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":        clean,
		"Windows":      "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"old Mac":      strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":       wide,
		"untidy":       "\n  # ours\n\ta \t one \n\n\nb\u00a0two # the second\n#c four\nthree",
		"with repeats": clean + "three\nagain one\n",
	} {
		path := filepath.Join(t.TempDir(), "keys")
		save(t, path, text)
		source, _, err := open(t, path)
		require.NoError(t, err, name)
		assert.Equal(t, []string{"a=Bearer one", "b=Bearer two", "8b5b9db0=Bearer three"}, keysOf(source), name)
	}
}

func TestAFaultyFileIsRefusedWithItsCauseAndWithoutItsKeys(t *testing.T) {
	var many strings.Builder
	for i := range 1001 {
		fmt.Fprintln(&many, i)
	}
	for text, want := range map[string]string{
		"":                                  "it has no key",
		"# secret\n":                        "it has no key",
		"a secret\nb = secret2":             "line 2: it has 3 words",
		"a secret\na secret2":               `two keys have the name "a"`,
		"a secret\u200b":                    "line 1: the value is empty, or has a character",
		"\x1b[2J secret":                    "line 1: want a name",
		strings.Repeat("secret", 11) + " a": "line 1: want a name",
		many.String():                       "want at most 1000",
		strings.Repeat("#", largestFile+1):  "up to 1MiB",
	} {
		path := filepath.Join(t.TempDir(), "keys")
		save(t, path, text)
		_, _, err := open(t, path)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
	_, _, err := open(t, t.TempDir())
	assert.ErrorContains(t, err, "want a regular file")
}

func TestAFileIsFollowedAndItsLastGoodKeysStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "keys")
		save(t, path, "a one\nb two\n")
		source, events, err := open(t, path)
		require.NoError(t, err)
		keysOf(source)

		began := time.Now()
		save(t, path, "b two\nc three\n")
		assert.Equal(t, "2 <nil>", <-events.reads)
		assert.Equal(t, 2*time.Second, time.Since(began))
		assert.Equal(t, []int64{1, 0}, []int64{source.Status()[0].Requests, source.Status()[1].Requests}, "what is known of b stays")

		save(t, path, "")
		assert.Contains(t, <-events.reads, "it has no key")
		require.NoError(t, os.Remove(path))
		assert.Contains(t, <-events.reads, "no such file")
		time.Sleep(time.Minute)
		assert.Empty(t, events.reads, "a fault is logged once")
		assert.Equal(t, []string{"b=Bearer two", "c=Bearer three"}, keysOf(source))
	})
}

func TestAFileThatIsBeingWrittenIsNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "keys")
		save(t, path, "old")
		var used []string
		file, err := openKeyFile(path, func(keys []credential.Key) error {
			used = append(used, keys[0].Value)
			return nil
		})
		require.NoError(t, err)
		save(t, path, "half")
		time.AfterFunc(1500*time.Millisecond, func() { save(t, path, "half-and-half") })
		ctx, stop := context.WithTimeout(t.Context(), time.Minute+time.Millisecond)
		defer stop()
		file.follow(ctx, &fileEvents{reads: make(chan string, 10)})
		assert.Equal(t, []string{"old", "half-and-half"}, used)
	})
}
