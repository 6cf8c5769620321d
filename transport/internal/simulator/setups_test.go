package simulator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/credential/credentialtest"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// setup is a configuration, as words that each change the default one.
type setup string

const untuned setup = "eager cooldown breaker hedge"

func (s setup) config(t *testing.T, rate float64) (c transport.Config) {
	t.Helper()
	var policies policy.Config
	for word := range strings.FieldsSeq(string(s)) {
		switch word {
		case "eager":
			policies.Settings = policy.Settings{MaxAttempts: 6, InitialDelay: new(5 * time.Millisecond)}
		case "patient":
			policies.Settings.MaxAttempts = 6
		case "plain":
			policies.Settings.MaxAttempts = 1
		case "unbudgeted":
			c.DisableBudget = true
		case "cooldown":
			c.Cooldown = transport.NewCooldown(transport.CooldownConfig{})
		case "long-cooldown":
			c.Cooldown = transport.NewCooldown(transport.CooldownConfig{MaxWait: time.Minute})
		case "endless-cooldown":
			c.Cooldown = transport.NewCooldown(transport.CooldownConfig{MaxWait: time.Hour})
		case "breaker":
			c.Breaker = transport.NewBreaker(transport.BreakerConfig{})
		case "keys":
			policies.Credentials.Keys = true
			c.Credentials, _ = credentialtest.Pool(30*time.Second, keyNames...)
		case "hedge":
			c.Hedge.Percentile = 95
		case "limit": // what most of the models' limits are
			limit, err := transport.NewLimit(transport.LimitConfig{Rate: world{rate: rate}.quota(1.4, time.Second), Period: time.Second})
			require.NoError(t, err)
			c.Limits = append(c.Limits, limit)
		default:
			t.Fatalf("unknown word %q", word)
		}
	}
	var err error
	c.Policies, err = policy.New(policies)
	require.NoError(t, err)
	return c
}
