package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/credential/credentialtest"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/transport"
)

const payment = "Idempotency-Key: payment"

// keysIn counts the different keys among some hits.
func keysIn(hits string) int {
	keys := map[rune]bool{}
	for _, key := range hits {
		keys[key] = true
	}
	return len(keys)
}

func TestOneIdempotencyKeyStartsAtOneKeyOnEveryInstance(t *testing.T) {
	var all [2]string
	for instance, names := range []string{"abcd", "dcba"} {
		p := withKeys(t, names, poolSetup{})
		for i := range 40 {
			p.post("", fmt.Sprint(payment, i))
		}
		all[instance] = p.hits()
	}
	assert.Equal(t, all[0], all[1])
	assert.Equal(t, 4, keysIn(all[0]))
}

func TestARequestThatMayHaveRunStaysWithItsKeyIfOnlyItsIdempotencyKeyMakesItSafe(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		first  answer
		keys   int
	}{
		"after a reset":               {"POST", fail(errReset), 1},
		"after a 503":                 {"POST", unavailable, 1},
		"not if nothing was sent":     {"POST", fail(errRefused), 2},
		"not if its method is enough": {"PUT", fail(errReset), 2},
	} {
		bubble(t, name, func(t *testing.T) {
			p := withKeys(t, "abcd", poolSetup{})
			p.set("", play(c.first, restFor(5), ok).RoundTrip)
			req := request(t.Context(), c.method, "http://"+host, strings.NewReader("10"))
			req.Header.Set("Idempotency-Key", "payment")
			assert.Equal(t, 200, send(p.Transport, req).status)
			assert.Equal(t, c.keys, keysIn(p.hits()))
		})
	}
}

func TestAClientsOwnRepeatGoesToTheKeyThatRanIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abcd", poolSetup{})
		p.set("", play(restFor(1), ok, restFor(60), revoked, ok).RoundTrip)
		p.post("", payment)
		ran := p.hits()[1:]
		time.Sleep(time.Hour)
		for _, status := range []int{429, 401, 200} {
			assert.Equal(t, status, p.post("", payment).status)
			assert.Equal(t, ran, p.hits())
		}
	})
}

func TestTwoRequestsWithOneIdempotencyKeyNeverRunAtTwoKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abcd", poolSetup{})
		p.set("/slow", after(time.Second, ok))
		p.set("", play(restFor(2), ok).RoundTrip)
		go p.post("/slow", payment)
		synctest.Wait()
		assert.Equal(t, 200, p.post("", payment).status)
		assert.Equal(t, 1, keysIn(p.hits()))
	})
}

func TestIdempotencyKeysAreForgottenByAgeAndByNumber(t *testing.T) {
	for name, pass := range map[string]func(*provider){
		"age": func(p *provider) {
			for range 2 {
				time.Sleep(24 * time.Hour)
				p.post("", payment+" of another day")
			}
		},
		"number": func(p *provider) {
			for i := range 2000 {
				route := transport.Route{Upstream: host}
				route.Proxied.StickBy = "payment"
				req := request(p.t.Context(), "POST", "http://"+host, nil)
				req.Header.Set("Idempotency-Key", fmt.Sprint(i))
				sendVia(p.Transport, req, route)
			}
		},
	} {
		bubble(t, name, func(t *testing.T) {
			var names []rune
			for r := range rune(100) {
				names = append(names, 'Ā'+r)
			}
			p := withKeys(t, string(names), poolSetup{})
			p.post("", payment)
			p.set(p.hits(), play(ok).RoundTrip)
			pass(p)
			p.set(string(names), play(revoked, ok).RoundTrip)
			assert.Equal(t, 200, p.post("", payment).status)
		})
	}
}

func TestATrailCarriesTheBindingToAnotherInstance(t *testing.T) {
	deliver := func(t *testing.T, trail *outcome.KeyTrail, answers ...answer) string {
		p := withKeys(t, "abcd", poolSetup{})
		p.set("", play(answers...).RoundTrip)
		var tracker outcome.Tracker
		tracker.Open(t.Context(), outcome.Terms{OneAttempt: true, NoWait: true, KeyTrail: trail}, nil)
		req := request(outcome.With(t.Context(), &tracker), "POST", "http://"+host, nil)
		req.Header.Set("Idempotency-Key", "payment")
		send(p.Transport, req)
		return p.hits()
	}
	trail := outcome.NewKeyTrail(nil, false)
	assert.Len(t, deliver(t, trail, restFor(1)), 4)
	first := deliver(t, trail, restFor(1), unavailable)
	assert.Len(t, first, 2)
	assert.Equal(t, first[1:], deliver(t, trail, restFor(1)))

	afterACrash := outcome.NewKeyTrail(nil, true)
	assert.Equal(t, first[:1], deliver(t, afterACrash, restFor(1)))
	assert.Equal(t, first, deliver(t, afterACrash, revoked, ok))
}

func TestTheRestOfADownloadComesFromTheSameAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{})
		p.set("a", play(file("a's file", 3, `ETag: "1"`), restFor(1), file("a's file", 100, `ETag: "1"`)).RoundTrip)
		p.set("b", file("b's text", 100, `ETag: "1"`))
		assert.Equal(t, "a's file", call(t, p.Transport, "GET").body)
	})
}

func TestAHedgeOfAPaymentUsesTheKeyOfItsFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abcd", poolSetup{config: transport.Config{Hedge: transport.Hedge{Delay: time.Second, Methods: []string{"POST"}}}})
		p.set("", play(func(req *http.Request) (*http.Response, error) {
			p.set("/other", play(restFor(60), ok).RoundTrip)
			other := transport.Route{Upstream: host}
			other.Proxied.StickBy = "payment" // It goes to the same key, which then rests.
			sendVia(p.Transport, request(req.Context(), "GET", "http://"+host+"/other", nil), other)
			assert.Equal(t, strings.Repeat(req.Header.Get(credentialtest.Header), 2), p.hits()[:2])
			p.set(req.Header.Get(credentialtest.Header), reply(200, "same key"))
			return hang(req)
		}, ok).RoundTrip)
		assert.Equal(t, "same key", p.post("", payment).body)
	})
}
