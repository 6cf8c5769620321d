package message

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/caddy-retry/caddy-retry/internal/jsonpath"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
)

// searchMemory bounds the large bodies that are in memory to be searched. One that is larger still is searched alone.
const searchMemory = 32 << 20

var searching = semaphore.NewWeighted(searchMemory)

// JSONValue returns the value at a path in a body. It is empty if there is none, or the body cannot be read.
func JSONValue(body replay.Content, path string) string {
	content := replay.Open(body)
	if size := min(content.Size(), searchMemory); size > replay.SmallBody {
		_ = searching.Acquire(context.Background(), size) // A client that leaves must not have its request stored with empty values.
		defer searching.Release(size)
	}
	var document strings.Builder
	document.Grow(int(content.Size()))
	if err := replay.Copy(&document, content); err != nil {
		return ""
	}
	return strings.Clone(jsonpath.Get(document.String(), path)) // A part of the document would keep all of it in memory.
}

// ExposeJSON makes {retry.json.<path>} a value in this body, which may be nil, until hide is called.
func ExposeJSON(r *http.Request, body replay.Content) (hide func()) {
	var hidden atomic.Bool
	replacers.From(r.Context()).Map(func(name string) (any, bool) {
		path, ours := strings.CutPrefix(name, "retry.json.")
		if !ours || hidden.Load() {
			return nil, false
		}
		return JSONValue(body, path), true
	})
	return func() { hidden.Store(true) }
}
