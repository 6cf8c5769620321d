package transport_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/credential/credentialtest"
	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

var (
	revoked   = reply(401, "revoked")
	noCredit  = reply(429, `{"error":{"code":"insufficient_quota"}}`)
	oversized = reply(429, `{"error":{"message":"Request too large for m"}}`, "Retry-After: 30")
)

func restFor(seconds float64) answer { return reply(429, "", fmt.Sprint("Retry-After: ", seconds)) }

// provider is an API with a pool of keys in front of it. Each key's name is one letter.
type provider struct {
	*transport.Transport
	t      *testing.T
	pool   *credential.Pool
	events *credentialtest.Events

	mu      sync.Mutex
	answers map[string]answer // by path, by key, or under "" for the rest
	used    string
}

type poolSetup struct {
	config   transport.Config
	policies policy.Config
	settings []string
	maxWait  time.Duration
}

func withKeys(t *testing.T, names string, s poolSetup) *provider {
	t.Helper()
	p := &provider{t: t, answers: map[string]answer{"": ok}}
	p.pool, p.events = credentialtest.Pool(cmp.Or(s.maxWait, 30*time.Second), strings.Split(names, "")...)
	s.policies.Credentials.Keys = true
	s.config.Base, s.config.Credentials, s.config.Policies = answer(p.serve), p.pool, policies(t, s.policies, s.settings...)
	p.Transport = build(t, s.config)
	return p
}

func (p *provider) serve(req *http.Request) (*http.Response, error) {
	key := req.Header.Get(credentialtest.Header)
	p.mu.Lock()
	p.used += key
	next := p.answers[""]
	for _, by := range []string{key, req.URL.Path} {
		if a := p.answers[by]; a != nil && by != "" {
			next = a
		}
	}
	p.mu.Unlock()
	return next(req)
}

// set gives an answer to a path, or to each of some keys.
func (p *provider) set(which string, a answer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if strings.HasPrefix(which, "/") || which == "" {
		p.answers[which] = a
		return
	}
	for _, key := range which {
		p.answers[string(key)] = a
	}
}

// hits returns the keys that were used since it was last called, in order.
func (p *provider) hits() (used string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	used, p.used = p.used, ""
	return used
}

func (p *provider) post(path string, lines ...string) got {
	req := request(p.t.Context(), "POST", "http://"+host+path, strings.NewReader("a prompt"))
	req.Header = response(0, http.NoBody, 0, lines...).Header
	return send(p.Transport, req)
}

// posts sends so many, one after another, and returns their hits.
func (p *provider) posts(n int) string {
	p.t.Helper()
	for range n {
		assert.Equal(p.t, 200, p.post("").status)
	}
	return p.hits()
}

func (p *provider) states() (all []credential.State) {
	for _, s := range p.pool.Status() {
		all = append(all, s.State)
	}
	return all
}

func TestAKeyReplacesTheClientsOwnAndStaysOutOfItsRequest(t *testing.T) {
	p := withKeys(t, "a", poolSetup{})
	p.set("", func(req *http.Request) (*http.Response, error) {
		assert.Equal(t, http.Header{credentialtest.Header: {"a"}, "Accept": {"x"}}, req.Header)
		return ok(req)
	})
	req := request(t.Context(), "GET", "http://"+host, nil)
	req.Header = response(0, http.NoBody, 0, "Authorization: own", "X-Api-Key: own", "X-Goog-Api-Key: own", "X-Key: own", "X-Key: too", "Accept: x").Header
	before := req.Header.Clone()
	res, err := p.RoundTrip(req)
	if assert.NoError(t, err) {
		defer res.Body.Close()
		assert.Equal(t, before, res.Request.Header)
	}
}

func TestARefusedKeyMovesAnyMethodAtOnceAndAtNoCost(t *testing.T) {
	for name, refusal := range map[string]answer{"401": revoked, "429": reply(429, ""), "hinted": restFor(100), "spent": noCredit, "invalid": reply(403, "gone")} {
		bubble(t, name, func(t *testing.T) {
			budget := transport.NewBudget(transport.BudgetConfig{Burst: 1, PerSecond: transport.None, PerSuccess: transport.None})
			p := withKeys(t, "abc", poolSetup{
				config: transport.Config{Budget: budget, Replay: transport.Replay{Memory: 1, Dir: t.TempDir()}}, settings: []string{"max_attempts 1"},
				policies: policy.Config{Presets: []string{"openai"}, Credentials: policy.Credentials{Invalid: "input.output == 'gone'"}},
			})
			p.set("ab", func(req *http.Request) (*http.Response, error) {
				_, _ = io.Copy(io.Discard, req.Body)
				return refusal(req)
			})
			p.set("c", func(req *http.Request) (*http.Response, error) {
				tokens, _ := budget.Left(host)
				assert.InDelta(t, 1, tokens, 0)
				body, _ := io.ReadAll(req.Body)
				return reply(200, string(body))(req)
			})
			g := p.post("")
			assert.Equal(t, "a prompt", g.body)
			assert.Equal(t, "abc", p.hits())
			assert.Equal(t, "c", g.Credential)
			assert.Equal(t, 2, g.Moves)
			assert.Zero(t, g.took)
		})
	}
}

func TestOtherFailuresFollowTheirPolicyWithTheSameKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := policy.Policy{Name: "slow", Status: []policy.StatusRange{{Low: 429, High: 429}}}
		p := withKeys(t, "abc", poolSetup{policies: policy.Config{Policies: []policy.Policy{slow}}})
		p.set("", unavailable)
		assert.Equal(t, policy.NotIdempotent, p.post("").Reason)
		assert.Equal(t, "a", p.hits())

		p.set("b", restFor(1))
		assert.Equal(t, policy.AttemptsExhausted, call(t, p.Transport, "GET").Reason, "the 429 has chosen no policy")
		assert.Equal(t, "baaa", p.hits())
		assert.Equal(t, []credential.State{"ready", "resting", "ready"}, p.states())
	})
}

func TestA429ThatMayHaveRunDoesNotMove(t *testing.T) {
	p := withKeys(t, "ab", poolSetup{policies: policy.Config{Presets: []string{"graphql"}}})
	p.set("a", reply(429, `{"data":{"charge":1},"errors":[{"message":"slow down"}]}`, "Retry-After: 1"))
	assert.Equal(t, 429, p.post("").status)
	assert.Equal(t, "a", p.hits())
}

func TestADeadKeyIsOutForEverLongerAndThenGetsOneRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abcd", poolSetup{})
		p.set("b", after(ms, revoked))
		used := p.posts(300)
		for key, want := range map[string]int{"a": 100, "b": 3, "c": 100, "d": 100} {
			assert.InDelta(t, want, strings.Count(used, key), float64(want/50), key)
		}
		for _, out := range []time.Duration{10, 20, 40, 80, 160, 320, 600, 600} {
			assert.Equal(t, fmt.Sprint("b out ", out*time.Second), p.events.All()[len(p.events.All())-1])
			time.Sleep(out*time.Second - 10*ms)
			assert.NotContains(t, p.posts(8), "b")
			time.Sleep(10 * ms)
			assert.Equal(t, 20, crowd(t, p.Transport, 20, 20))
			assert.Equal(t, 1, strings.Count(p.hits(), "b"))
		}
		p.set("b", ok)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, 2, strings.Count(p.posts(8), "b"))
		assert.Contains(t, p.events.All(), "b back")
	})
}

func TestAKeyWithASuccessBetweenItsRefusalsStaysIn(t *testing.T) {
	p := withKeys(t, "ab", poolSetup{})
	for range 5 {
		p.set("a", play(revoked, revoked, ok).RoundTrip)
		p.posts(6)
	}
	assert.Empty(t, p.events.All())
}

func TestAKeyRestsForItsHintOrForASecond(t *testing.T) {
	for hint, refusal := range map[time.Duration]answer{time.Second: reply(429, ""), time.Minute: restFor(60), time.Hour: restFor(1e6)} {
		synctest.Test(t, func(t *testing.T) {
			p := withKeys(t, "ab", poolSetup{})
			p.set("a", play(refusal, ok).RoundTrip)
			assert.Equal(t, "ab", p.posts(1))
			time.Sleep(hint - ms)
			assert.Equal(t, "bbb", p.posts(3))
			time.Sleep(ms)
			assert.Contains(t, p.posts(2), "a")
		})
	}
}

func TestMany429sAtOnceAreOneStrikeAndThreeRestsInARowPutAKeyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{})
		p.set("a", after(ms, reply(429, "")))
		for _, want := range []credential.State{"resting", "resting", "out"} {
			assert.Equal(t, 20, crowd(t, p.Transport, 20, 20))
			assert.Equal(t, want, p.states()[0])
			time.Sleep(time.Second)
		}
		time.Sleep(10 * time.Second)
		p.posts(2)
		assert.Equal(t, []string{"a out 10s", "a out 10s"}, p.events.All())
	})
}

func TestARequestThatEveryKeyRefusesBlamesNone(t *testing.T) {
	for status, refusal := range map[int]answer{401: revoked, 429: reply(429, "")} {
		synctest.Test(t, func(t *testing.T) {
			p := withKeys(t, "abcdef", poolSetup{})
			p.set("/bad", refusal)
			assert.Equal(t, status, p.post("/bad").status)
			assert.Len(t, p.hits(), 6, "no key is known to work yet")
			p.posts(6)
			for range 20 {
				g := p.post("/bad")
				assert.Equal(t, status, g.status)
				assert.Zero(t, g.took)
				assert.Len(t, p.hits(), 3)
			}
			assert.ElementsMatch(t, []byte("abcdef"), []byte(p.posts(6)))
		})
	}
}

func TestOneRequestTriesOnlySoManyKeys(t *testing.T) {
	var names []rune
	for r := range rune(200) {
		names = append(names, 'Ā'+r)
	}
	p := withKeys(t, string(names), poolSetup{})
	p.set("", revoked)
	assert.Equal(t, 64, p.post("").Attempts)
}

func TestAfterManyKeysDieAtOnceTheLastTryGoesToOneThatLives(t *testing.T) {
	p := withKeys(t, "abcdefgh", poolSetup{})
	p.posts(8)
	p.set("abcdefg", revoked)
	p.posts(100)
}

func TestARequestThatIsTooLargeForOneKeyDoesNotRestIt(t *testing.T) {
	p := withKeys(t, "ab", poolSetup{policies: policy.Config{Presets: []string{"openai"}}})
	p.set("a", oversized)
	p.posts(10)
	assert.Equal(t, []credential.State{"ready", "ready"}, p.states())
}

func TestWhenAllKeysGiveAHintTheRequestWaitsForTheFirst(t *testing.T) {
	for name, c := range map[string]struct {
		setup  poolSetup
		b      answer
		hits   string
		status int
		reason policy.Reason
	}{
		"and goes there":           {poolSetup{}, play(restFor(5), ok).RoundTrip, "abcb", 200, policy.Success},
		"which counts as a retry":  {poolSetup{settings: []string{"max_attempts 2"}}, restFor(5), "abcb", 429, policy.AttemptsExhausted},
		"if it has one":            {poolSetup{settings: []string{"max_attempts 1"}}, restFor(5), "abc", 429, policy.AttemptsExhausted},
		"within max_wait":          {poolSetup{maxWait: 4 * time.Second}, restFor(5), "abc", 429, policy.NoCredential},
		"which is for all waits":   {poolSetup{maxWait: 9 * time.Second}, restFor(5), "abcb", 429, policy.NoCredential},
		"within the total timeout": {poolSetup{config: transport.Config{TotalTimeout: 5 * time.Second}}, restFor(5), "abc", 429, policy.NoCredential},
	} {
		bubble(t, name, func(t *testing.T) {
			p := withKeys(t, "abc", c.setup)
			p.set("", restFor(100))
			p.set("b", c.b)
			g := p.post("")
			assert.Equal(t, c.hits, p.hits())
			assert.Equal(t, c.status, g.status)
			assert.Equal(t, c.reason, g.Reason)
			assert.InDelta(t, 5.25*float64(len(c.hits)-3), g.took.Seconds(), 0.25*float64(len(c.hits)-3))
		})
	}
}

func TestOpenAIsResetTimeIsAHintToAPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{policies: policy.Config{Presets: []string{"openai"}}})
		p.set("", until(time.Second, reply(429, "", "X-Ratelimit-Remaining-Requests: 0", "X-Ratelimit-Reset-Requests: 40s"), ok))
		assert.Equal(t, 200, p.post("").status)
	})
}

func TestADeadKeysAnswerDoesNotHideThatAnotherOnlyRests(t *testing.T) {
	for hint, want := range map[float64]int{1: 200, 100: 429} {
		synctest.Test(t, func(t *testing.T) {
			p := withKeys(t, "ab", poolSetup{})
			p.set("a", play(restFor(hint), ok).RoundTrip)
			p.set("b", revoked)
			g := p.post("")
			if assert.Equal(t, want, g.status) && want == 429 {
				assert.Equal(t, "100", g.header.Get("Retry-After"))
				assert.Equal(t, policy.NoCredential, g.Reason)
			}
		})
	}
}

func TestARequestThatHasHadA429IsNotUsedToTryADeadKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abc", poolSetup{})
		p.set("a", revoked)
		p.posts(12)
		if p.posts(1) == "c" { // The next request is to start at c.
			p.posts(1)
		}
		assert.Equal(t, credential.State("out"), p.states()[0])
		time.Sleep(time.Hour)
		p.set("bc", restFor(100))
		assert.Equal(t, 429, p.post("").status)
		assert.Equal(t, "cb", p.hits())
	})
}

func TestAPoolOfOneRetriesA429WithoutAHintAsNoPoolWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "a", poolSetup{})
		p.set("a", play(reply(429, ""), ok).RoundTrip)
		assert.Equal(t, "aa", p.posts(1))
	})
}

func TestNobodyWaitsLongForWhatOthersGot(t *testing.T) {
	for name, c := range map[string]struct {
		hint  float64
		setup poolSetup
		took  time.Duration
	}{
		"a short rest is waited out": {2, poolSetup{}, 2 * time.Second},
		"a long one is not":          {2.1, poolSetup{}, 0},
		"nor one beyond max_wait":    {2, poolSetup{maxWait: time.Second}, 0},
		"or the total timeout":       {2, poolSetup{config: transport.Config{TotalTimeout: time.Second}}, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			c.setup.settings = []string{"max_attempts 1"}
			p := withKeys(t, "abc", c.setup)
			p.set("", restFor(60))
			p.set("b", restFor(c.hint))
			p.post("")
			p.hits()
			p.set("abc", ok)
			g := p.post("")
			assert.Equal(t, 200, g.status)
			assert.Equal(t, c.took, g.took)
			assert.Equal(t, "b", p.hits())
			assert.Equal(t, credential.Ready, p.states()[1])
		})
	}
}

func TestOneModelsLimitLeavesAllKeysToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abc", poolSetup{})
		p.set("/large", restFor(60))
		for range 3 {
			assert.Equal(t, 429, p.post("/large").status)
			p.hits()
			assert.ElementsMatch(t, []byte("abc"), []byte(p.posts(4)[1:]))
		}
		p.set("a", restFor(60))
		p.posts(3)
		assert.NotContains(t, p.posts(10), "a", "a rest that another key has borne out is not doubted")
	})
}

func TestWhileAllKeysRestForLongEachRequestCostsOneHit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "abcdef", poolSetup{})
		p.set("", restFor(600))
		assert.Equal(t, 6, p.post("").Attempts)
		for range 10 {
			assert.Equal(t, 1, p.post("").Attempts)
		}
	})
}

func TestASuccessThatWasAlreadyUnderWayEndsNoRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "a", poolSetup{settings: []string{"max_attempts 1"}})
		p.set("/slow", after(time.Second, ok))
		p.set("/large", restFor(60))
		go p.post("/slow")
		synctest.Wait()
		p.post("/large")
		time.Sleep(2 * time.Second)
		assert.Equal(t, credential.Resting, p.states()[0])
	})
}

func TestWaitersGoAsSoonAsASuccessEndsARest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "a", poolSetup{settings: []string{"max_attempts 1"}})
		p.set("/slow", after(1500*ms, ok))
		p.set("/large", restFor(3))
		p.post("/large")
		go p.post("/slow")
		time.Sleep(time.Second)
		assert.Equal(t, 500*ms, p.post("").took)
	})
}

func TestAMoveCountsTowardALimitButNotAtTheCooldown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, _ := transport.NewLimit(transport.LimitConfig{Rate: 1, Period: time.Second})
		cooldown := transport.NewCooldown(transport.CooldownConfig{})
		p := withKeys(t, "ab", poolSetup{config: transport.Config{Limits: []*transport.Limit{limit}, Cooldown: cooldown}, settings: []string{"max_attempts 1"}})
		p.set("a", restFor(20))
		assert.InDelta(t, 1, p.post("").took.Seconds(), 0.1)
		assert.Empty(t, cooldown.Pauses())

		time.Sleep(6 * time.Second)
		p.set("b", restFor(50))
		assert.Equal(t, 429, p.post("").status)
		if pauses := cooldown.Pauses(); assert.Len(t, pauses, 1) {
			assert.InDelta(t, 13, time.Until(pauses[0].Until).Seconds(), 0.1, "until the first key is free")
		}
	})
}

func TestMovesGoOnWhenRetriesAfterA429HaveStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{})
		p.set("", restFor(0.01))
		assert.Equal(t, policy.Throttled, exhaust(t, p.Transport, 30))
		time.Sleep(time.Second)
		p.set("b", ok)
		assert.Contains(t, p.posts(2), "ab")
	})
}

func TestAMoveStaysAtItsUpstream(t *testing.T) {
	p := withKeys(t, "ab", poolSetup{})
	p.set("a", revoked)
	route := transport.Route{Upstream: host, Alternatives: func(*http.Request, *http.Response) []string { return []string{"other:80"} }}
	assert.Equal(t, 200, sendVia(p.Transport, request(t.Context(), "GET", "http://"+host, nil), route).status)
}

func TestWhileSwitchedOffNothingMovesAndNoRequestIsRiskedOnAKeyThatIsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{})
		off := func() got {
			route := transport.Route{Upstream: host, Proxied: proxied.Facts{Disabled: func() bool { return true }}}
			return sendVia(p.Transport, request(t.Context(), "GET", "http://"+host, nil), route)
		}
		p.set("a", revoked)
		assert.Equal(t, 401, off().status)
		p.posts(10)
		time.Sleep(time.Minute)
		for range 4 {
			assert.Equal(t, 200, off().status)
		}
	})
}

func TestAValueSticksToOneKeyAndAChangeOfKeysMovesOnlyTheirShare(t *testing.T) {
	p := withKeys(t, "abcd", poolSetup{})
	homes := func() string {
		for i := range 1000 {
			route := transport.Route{Upstream: host, Proxied: proxied.Facts{StickBy: fmt.Sprint("user ", i)}}
			sendVia(p.Transport, request(t.Context(), "GET", "http://"+host, nil), route)
		}
		return p.hits()
	}
	before := homes()
	assert.Equal(t, before, homes())
	p.pool.SetKeys(credentialtest.Keys("e", "d", "c", "a"))
	changed := homes()
	for i := range before {
		assert.True(t, before[i] == changed[i] || before[i] == 'b' || changed[i] == 'e', i)
	}
	for _, key := range "acde" {
		assert.InDelta(t, 250, strings.Count(changed, string(key)), 40)
	}
}

func TestAStreamThatOpensWithASpentKeyMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{config: transport.Config{Stream: transport.Stream{On: true}}, policies: policy.Config{Presets: []string{"openai"}}})
		p.set("a", events(io.EOF, "data: {\"type\":\"response.created\"}\n\n", "data: {\"type\":\"error\",\"code\":\"insufficient_quota\"}\n\n"))
		p.set("b", events(io.EOF, token))
		assert.Equal(t, token, prompt(t.Context(), p.Transport).body)
	})
}

func TestAHedgedPairThatBothGetRefusedMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withKeys(t, "ab", poolSetup{config: transport.Config{Hedge: transport.Hedge{Delay: 10 * ms, Methods: []string{"POST"}}}, policies: policy.Config{Presets: []string{"openai"}}})
		first := true
		p.set("", func(req *http.Request) (*http.Response, error) {
			if key := req.Header.Get(credentialtest.Header); first {
				first = false
				p.set(key, after(time.Second, noCredit))
				return after(time.Second, noCredit)(req)
			}
			return ok(req)
		})
		assert.Equal(t, 200, p.post("", "Idempotency-Key: 1").status)
		assert.Contains(t, []string{"aab", "bba"}, p.hits())
	})
}
