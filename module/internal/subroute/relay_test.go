package subroute

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// slowClient takes each write, flush and informational response only after a pause.
type slowClient struct {
	*httptest.ResponseRecorder
	pause time.Duration
	hints []string
}

func (c *slowClient) WriteHeader(status int) {
	if status != http.StatusEarlyHints {
		c.ResponseRecorder.WriteHeader(status)
		return
	}
	time.Sleep(c.pause)
	c.hints = append(c.hints, c.Header().Get("Link"))
}

func (c *slowClient) Write(p []byte) (int, error) {
	time.Sleep(c.pause)
	return c.ResponseRecorder.Write(p)
}

func (c *slowClient) Flush() {
	time.Sleep(c.pause)
	c.ResponseRecorder.Flush()
}

func recordFor(t *testing.T, pause time.Duration, limit int64) (*Recorder, *slowClient) {
	client := &slowClient{ResponseRecorder: httptest.NewRecorder(), pause: pause}
	run := Begin(t.Context(), nil, outcome.Terms{}, nil)
	t.Cleanup(run.End)
	noRoom := replay.NewStore(replay.Limits{}, nil, nil) // A buffer of this store holds only a small body.
	return run.Recorder(client, noRoom.NewBuffer(), limit), client
}

func TestTheRoutesDoNotWaitForASlowClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, client := recordFor(t, time.Hour, 100)
		began := time.Now()
		header := w.Header()
		for range 100 {
			header.Set("Link", "</style>")
			w.WriteHeader(http.StatusEarlyHints)
			clear(header)
		}
		header.Set("Trailer", "Sum")
		w.WriteHeader(http.StatusCreated)
		for _, word := range []string{"one ", "two"} {
			_, _ = io.WriteString(w, word)
			w.Flush()
		}
		header.Set("Sum", "7")
		assert.Equal(t, headPatience, time.Since(began))
		assert.Equal(t, "7", w.Result(nil).Response.Trailer.Get("Sum"))

		w.Close()
		got := client.Result()
		assert.Equal(t, []any{201, "one two", true}, []any{got.StatusCode, client.Body.String(), client.Flushed})
		assert.Equal(t, []string{"", "", "7"}, []string{got.Header.Get("Link"), got.Header.Get("Sum"), got.Trailer.Get("Sum")})
		assert.Len(t, client.hints, 1+maxWaitingHeads)
		assert.Equal(t, "</style>", client.hints[maxWaitingHeads])
	})
}

func TestWhatIsNotRecordedWaitsForTheClient(t *testing.T) {
	for _, limit := range []int64{0, 5, 40_000, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			w, client := recordFor(t, time.Hour, limit)
			began, overflows := time.Now(), 0
			w.OnOverflow = func() {
				overflows++
				assert.LessOrEqual(t, time.Since(began), headPatience)
			}
			var all string
			for _, letter := range []string{"a", "b", "c"} {
				all += strings.Repeat(letter, 40_000)
				_, _ = io.WriteString(w, strings.Repeat(letter, 40_000))
			}
			assert.True(t, all == client.Body.String(), limit)
			assert.Equal(t, 1, overflows, limit)
			w.Close()
		})
	}
}

func TestTheHandlersAroundSeeTheStartOfAResponseBeforeTheRoutesGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, client := recordFor(t, time.Millisecond, 100)
		w.Header().Set("Early", "1")
		w.Header().Set("Copy", client.Header().Get("Early"))
		_, _ = io.WriteString(w, "first")
		assert.Equal(t, "first 1", client.Body.String()+" "+client.Header().Get("Copy"))
		client.Header().Del("Early")
		w.Close()
		assert.NotContains(t, client.Header(), "Early", "what they have changed stays so")
	})
}

func TestRoutesThatWriteNothingLeaveTheirHeader(t *testing.T) {
	w, client := recordFor(t, 0, 100)
	w.Header().Set("Www-Authenticate", "Basic")
	w.Close()
	assert.Equal(t, "Basic", client.Header().Get("Www-Authenticate"))
}

func TestAFailureOfTheRelayEndsTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _ := recordFor(t, 0, 100)
		assert.Panics(t, func() { w.WriteHeader(99) })

		w, client := recordFor(t, time.Hour, 6)
		_, _ = io.WriteString(w, "one")
		_, _ = io.WriteString(w, "two")
		w.body.Release() // It can no longer be read, as on a disk that fails.
		assert.PanicsWithValue(t, http.ErrAbortHandler, w.Close)
		assert.Equal(t, "one", client.Body.String())
	})
}

func TestAConnectionIsNotTakenOverWhileItIsWrittenTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, client := recordFor(t, time.Hour, 100)
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusSwitchingProtocols)
		_, _, err := http.NewResponseController(w).Hijack()
		assert.ErrorIs(t, err, http.ErrNotSupported, "that is this client's own answer")
		assert.Equal(t, http.StatusSwitchingProtocols, client.Code)
		w.Close()
	})
}
