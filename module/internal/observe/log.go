package observe

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// transportLog writes the entries of one transport. No query, credential or body reaches them.
type transportLog struct {
	usual *zap.Logger
	rare  *zap.Logger // for what every request would say again
}

func newTransportLog(logger *zap.Logger) transportLog {
	usual, rare := &Throttle{Interval: time.Second / 10, Burst: 100}, &Throttle{Interval: 10 * time.Second, Burst: 3}
	return transportLog{usual.Wrap(logger), rare.Wrap(logger)}
}

func (l transportLog) retrying(r transport.Retry) {
	if entry := l.usual.Check(zap.InfoLevel, "retrying"); entry != nil {
		entry.Write(append([]zap.Field{
			zap.String("id", requestID(replacers.From(r.Request.Context()))), zap.Int("attempt", r.Attempt), zap.String("upstream", r.Failure.Upstream),
			zap.String("policy", r.Policy), zap.Duration("wait", r.Wait), zap.Bool("hinted", r.Hinted),
		}, failureFields(r.Failure)...)...)
	}
}

// ended says why a failure was passed on, unless no policy had a word on it.
func (l transportLog) ended(o transport.Outcome) {
	level := zap.WarnLevel
	switch {
	case o.Reason == policy.Success, o.Reason == policy.NoMatch, o.Reason == policy.Canceled && o.Retries == 0:
		return
	case o.Refused && outcome.From(o.Request.Context()).Terms().NoWait: // A queue has not given up, but waits outside.
		level = zap.DebugLevel
	case o.Reason == policy.RuleError:
		level = zap.ErrorLevel
	}
	if entry := l.usual.Check(level, "giving up"); entry != nil {
		fields := append([]zap.Field{
			zap.String("id", requestID(replacers.From(o.Request.Context()))), zap.String("reason", string(o.Reason)), zap.Int("attempts", o.Attempts),
			zap.String("upstream", o.Upstream), zap.String("policy", o.Policy), zap.Duration("waited", o.Waited),
		}, failureFields(o.Failure)...)
		entry.Write(append(fields, zap.NamedError("rule_error", o.RuleErr))...)
	}
}

func failureFields(f transport.Failure) (fields []zap.Field) {
	switch {
	case f.Kind == "":
		return nil
	case f.Err == nil:
		fields = []zap.Field{zap.String("kind", string(f.Kind)), zap.Int("status", f.Status)}
	default:
		fields = []zap.Field{zap.String("kind", string(f.Kind)), zap.String("error", ownWords(f.Err))}
	}
	if f.Credential != "" {
		fields = append(fields, zap.String("credential", f.Credential))
	}
	return fields
}

// quotation is where the text of an error goes on with what a client or an upstream sent.
var quotation = regexp.MustCompile("(?s)(?:[\"`?]| '|((?:malformed|invalid|unsupported|H3_|Application error)[^:\"]*):).*")

// ownWords cuts the text of an error short before anything that it quotes.
func ownWords(err error) string {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	const longest = 256
	text := quotation.ReplaceAllString(err.Error(), "$1...")
	return strings.ToValidUTF8(text[:min(len(text), longest)], "")
}

// accessField is the "retry" object of an access log entry.
func accessField(id string, o transport.Outcome) zap.Field {
	return zap.Object("retry", zapcore.ObjectMarshalerFunc(func(enc zapcore.ObjectEncoder) error {
		enc.AddInt("attempts", o.Attempts)
		enc.AddString("reason", string(o.Reason))
		enc.AddString("policy", o.Policy)
		enc.AddInt64("waited_ms", o.Waited.Milliseconds())
		if o.Hedges > 0 {
			enc.AddInt("hedges", o.Hedges)
		}
		if o.Credential != "" {
			enc.AddString("credential", o.Credential)
			enc.AddInt("moves", o.Moves)
		}
		enc.AddString("id", id)
		return nil
	}))
}

var stateMessages = map[load.State]string{
	load.Open:       "breaker opened",
	load.Recovering: "breaker recovering",
	load.Paused:     "cool-down pausing",
	load.Pacing:     "cool-down pacing",
	load.Holding:    "limit holding requests",
	load.Resting:    "all keys are resting",
}

var calmMessages = map[load.Control]string{
	load.Breaker:     "breaker closed",
	load.Cooldown:    "cool-down ended",
	load.Limit:       "limit no longer holding requests",
	load.Credentials: "a key is free again",
}

func (l transportLog) controlChanged(c load.Change) {
	message, level := stateMessages[c.To], zap.InfoLevel
	if c.To == load.Calm {
		message = calmMessages[c.Control]
	} else if c.From == load.Calm || c.To == load.Open || c.To == load.Paused {
		level = zap.WarnLevel
	}
	fields := []zap.Field{zap.String("upstream", c.Upstream), zap.Int("waiting", c.Waiting)}
	if c.From != load.Calm {
		fields = append(fields, zap.String("was", string(c.From)), zap.Duration("for", c.After))
	}
	if c.Limit != "" {
		fields = append(fields, zap.String("limit", c.Limit))
	}
	if c.KeyHash != "" { // Four digits are enough to tell keys apart, and too few to confirm a guess at one.
		fields = append(fields, zap.String("key_hash", c.KeyHash[:min(len(c.KeyHash), 4)]))
	}
	l.usual.Log(level, message, fields...)
}
