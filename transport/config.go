package transport

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/policy"
)

// None sets a limit to zero, where 0 would select its default.
const None = -1

// Config describes a [Transport]. The zero value retries under the default policy.
type Config struct {
	// Base makes each attempt. Default: [http.DefaultTransport].
	Base http.RoundTripper
	// Policies decide what is retried. Default: the default policy alone.
	Policies *policy.Set

	// AttemptTimeout ends an attempt that has no response headers yet. Default: none.
	AttemptTimeout time.Duration
	// TotalTimeout ends all attempts and waits, but not a response that was handed on. Default: none.
	TotalTimeout time.Duration
	// IdleTimeout breaks off a response body when one read has waited this long. Default: none.
	IdleTimeout time.Duration
	// AttemptHeader names a request header that carries the attempt's number. Default: none.
	AttemptHeader string

	Replay Replay

	// InspectLimit and InspectTimeout bound the reading of a response body for a rule.
	// Defaults: 64 KiB and 2s.
	InspectLimit   int64
	InspectTimeout time.Duration

	// Budget may be shared with other transports. Default: one of its own, unless DisableBudget is set.
	Budget        *Budget
	DisableBudget bool
	// Cooldown may be shared with other transports. Default: none.
	Cooldown *Cooldown
	// Breaker may be shared with other transports. Default: none.
	Breaker *Breaker
	// Limits must all allow an attempt. There may be up to 8, each shared with other transports or not.
	Limits []*Limit
	// Deprecated: It is for this module's own use.
	Credentials credential.Source

	Hedge Hedge
	// DisableResume leaves a download broken that could have gone on with a range request.
	DisableResume bool
	// HoldResponse is the size up to which a response is read whole before it is handed on, so that
	// a break in it can be retried. Default: none.
	HoldResponse int64
	Stream       Stream

	Hooks Hooks
}

// Replay limits the recording of request bodies, in bytes. Each size may be [None].
// A body that passes a limit is still sent, but not again.
type Replay struct {
	MaxSize     int64  // of one body; default 64 MiB
	Memory      int64  // of one body, before it goes to disk; default 1 MiB
	TotalMemory int64  // default 128 MiB
	TotalDisk   int64  // default 2 GiB
	Dir         string // default: the system's temporary folder
}

// Hedge starts a second attempt beside a slow one. The zero value never does.
type Hedge struct {
	// Delay is how long an attempt may go without response headers.
	Delay time.Duration
	// Percentile, in place of Delay, takes it from the upstream's recent times. It is below 100.
	Percentile float64
	// Methods adds to GET, HEAD, OPTIONS and QUERY.
	Methods []string
}

func (c Config) validate() error {
	switch {
	case min(c.AttemptTimeout, c.TotalTimeout, c.InspectTimeout, c.Hedge.Delay, c.IdleTimeout, c.Stream.FirstEventTimeout, c.Stream.MaxHold) < 0:
		return errors.New("a timeout or delay cannot be negative")
	case c.HoldResponse < 0:
		return errors.New("HoldResponse cannot be negative")
	case c.InspectLimit < 0 || c.InspectLimit > policy.MaxInspectLimit:
		return fmt.Errorf("InspectLimit is %d; want at most %d", c.InspectLimit, policy.MaxInspectLimit)
	case c.AttemptHeader != "" && !httpguts.ValidHeaderFieldName(c.AttemptHeader):
		return fmt.Errorf("AttemptHeader %q is not a header name", c.AttemptHeader)
	case !(c.Hedge.Percentile >= 0 && c.Hedge.Percentile < 100):
		return fmt.Errorf("Hedge.Percentile is %v; want a number below 100", c.Hedge.Percentile)
	case c.Hedge.Percentile > 0 && c.Hedge.Delay > 0:
		return errors.New("set only one of Hedge.Delay and Hedge.Percentile")
	case len(c.Limits) > load.MaxLimits || slices.Contains(c.Limits, nil):
		return fmt.Errorf("want at most %d Limits, none of them nil", load.MaxLimits)
	case c.Budget != nil && c.DisableBudget:
		return errors.New("set only one of Budget and DisableBudget")
	}
	return nil
}

func (c Config) withDefaults() (Config, error) {
	if c.Base == nil {
		c.Base = http.DefaultTransport
	}
	if c.Budget == nil && !c.DisableBudget {
		c.Budget = NewBudget(BudgetConfig{})
	}
	c.InspectLimit = cmp.Or(c.InspectLimit, policy.DefaultInspectLimit)
	c.InspectTimeout = cmp.Or(c.InspectTimeout, 2*time.Second)
	c.Replay = Replay(replay.Limits(c.Replay).WithDefaults())

	var err error
	if c.Policies == nil {
		c.Policies, err = policy.New(policy.Config{})
	}
	return c, err
}

func limitOr[T ~int64 | ~float64](value, fallback T) T { return max(0, cmp.Or(value, fallback)) }
