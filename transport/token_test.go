package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/credential/credentialtest"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// issuer gives numbered tokens after 100 ms, and is also the API that checks them.
type issuer struct {
	lifetime time.Duration
	down     atomic.Bool
	fetches  atomic.Int64
	valid    sync.Map // each token's end
	refusals atomic.Int64
}

func (i *issuer) issue(context.Context) (string, time.Duration, error) {
	token := fmt.Sprint("t", i.fetches.Add(1))
	i.valid.Store("Bearer "+token, time.Now().Add(i.lifetime))
	time.Sleep(100 * ms)
	if i.down.Load() {
		return "", 0, errors.New("the issuer answered 503")
	}
	return token, i.lifetime, nil
}

func (i *issuer) check(req *http.Request) (*http.Response, error) {
	end, known := i.valid.Load(req.Header.Get("Authorization"))
	if !known || i.lifetime > 0 && time.Now().After(end.(time.Time)) || req.URL.Path == "/bad" {
		i.refusals.Add(1)
		return revoked(req)
	}
	return ok(req)
}

func (i *issuer) transport(t *testing.T, c transport.Config, settings ...string) *transport.Transport {
	t.Helper()
	t.Cleanup(func() { time.Sleep(time.Minute) }) // in which a fetch ends
	if c.Base == nil {
		c.Base = answer(i.check)
	}
	c.Policies = policies(t, policy.Config{Credentials: policy.Credentials{Token: true}}, settings...)
	c.Credentials = &credential.Token{
		Header: credential.Header{Name: "Authorization", Prefix: "Bearer"}, Issuer: i.issue, Listener: new(credentialtest.Events), State: new(credential.TokenState),
	}
	return build(t, c)
}

func TestOneTokenServesAllAndIsRenewedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := &issuer{lifetime: time.Minute}
		tr := i.transport(t, transport.Config{})
		assert.Equal(t, 50, crowd(t, tr, 50, 50))
		for range 200 {
			time.Sleep(time.Second)
			assert.Zero(t, call(t, tr, "POST").took)
		}
		assert.EqualValues(t, 5, i.fetches.Load())

		time.Sleep(time.Hour)
		assert.Equal(t, 100*ms, call(t, tr, "POST").took)
		assert.Zero(t, i.refusals.Load())
	})
}

func TestAfterA401ARequestIsSentOnceMoreWithANewerToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := new(issuer)
		tr := i.transport(t, transport.Config{}, "max_attempts 1")
		call(t, tr, "GET")
		i.valid.Clear()
		assert.Equal(t, 200, send(tr, request(t.Context(), "POST", "http://"+host, strings.NewReader("a body"))).status)
		time.Sleep(time.Second)
		i.valid.Clear()
		assert.Equal(t, 50, crowd(t, tr, 50, 50))
		assert.EqualValues(t, 3, i.fetches.Load())
	})
}

func TestANeighbours401sCauseOneFetchASecondAndHoldNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := new(issuer)
		tr := i.transport(t, transport.Config{})
		call(t, tr, "GET")
		var bad sync.WaitGroup
		for range 1000 {
			bad.Go(func() {
				g := send(tr, request(t.Context(), "GET", "http://"+host+"/bad", nil))
				assert.Equal(t, [2]int{401, 2}, [2]int{g.status, g.Attempts})
			})
			time.Sleep(10 * ms)
			assert.Zero(t, call(t, tr, "GET").took)
		}
		bad.Wait()
		assert.EqualValues(t, 12, i.fetches.Load())
	})
}

func TestATokenThatCannotBeHadIsARefusedConnection(t *testing.T) {
	for name, c := range map[string]struct {
		config   transport.Config
		attempts int
		reason   policy.Reason
		took     time.Duration
	}{
		"under the policy":        {transport.Config{}, 3, policy.AttemptsExhausted, 600 * ms},
		"and the total timeout":   {transport.Config{TotalTimeout: 50 * ms}, 1, policy.TimeExhausted, 50 * ms},
		"and the attempt timeout": {transport.Config{AttemptTimeout: 10 * ms}, 3, policy.AttemptsExhausted, 330 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			i := new(issuer)
			i.down.Store(true)
			g := call(t, i.transport(t, c.config), "POST")
			assert.ErrorContains(t, g.err, "no OAuth2 token")
			assert.Equal(t, policy.KindRefused, g.Failure.Kind)
			assert.Equal(t, c.reason, g.Reason)
			assert.Equal(t, c.attempts, g.Attempts)
			assert.Equal(t, c.took, g.took)
			assert.Zero(t, i.refusals.Load())
		})
	}
}

func TestWhileTheIssuerIsDownATokenStaysInUseUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := &issuer{lifetime: time.Minute}
		tr := i.transport(t, transport.Config{})
		call(t, tr, "GET")
		i.down.Store(true)
		for range 5980 {
			time.Sleep(10 * ms)
			assert.Equal(t, 200, call(t, tr, "GET").status)
		}
		assert.InDelta(t, 17, i.fetches.Load(), 2)
		time.Sleep(time.Second)
		assert.Error(t, call(t, tr, "GET").err)
		i.down.Store(false)
		assert.Equal(t, 200, call(t, tr, "GET").status)
	})
}

func TestAClientThatLeavesDoesNotEndTheFetchOfTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := new(issuer)
		tr := i.transport(t, transport.Config{})
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(10*ms, leave)
		assert.Equal(t, policy.Canceled, send(tr, request(ctx, "GET", "http://"+host, nil)).Reason)
		assert.Equal(t, 90*ms, call(t, tr, "GET").took)
	})
}

func TestA429IsNoFaultOfAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := new(issuer)
		assert.Equal(t, policy.NotIdempotent, call(t, i.transport(t, transport.Config{Base: restFor(1)}), "POST").Reason)
		assert.EqualValues(t, 1, i.fetches.Load())
	})
}
