package observe

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/caddy-retry/caddy-retry/internal/table"
)

// Throttle keeps an outage from flooding the disk. After a burst, it lets each message of a log through once
// in an interval. The next entry with that message says how many were suppressed.
type Throttle struct {
	Interval time.Duration
	Burst    int

	limits table.Table[entryKind, *messageLimit]
}

type entryKind struct {
	level   zapcore.Level
	message string
}

type messageLimit struct {
	*rate.Limiter
	suppressed atomic.Int64
}

func (a *messageLimit) Idle() bool { return a.Tokens() >= float64(a.Burst()) }

// Wrap returns a logger whose entries t limits.
func (t *Throttle) Wrap(logger *zap.Logger) *zap.Logger {
	return logger.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return throttledCore{core, t} }))
}

type throttledCore struct {
	zapcore.Core
	throttle *Throttle
}

func (c throttledCore) With(fields []zap.Field) zapcore.Core {
	return throttledCore{c.Core.With(fields), c.throttle}
}

func (c throttledCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	a, ok := c.throttle.limits.Ensure(entryKind{entry.Level, entry.Message}, func() *messageLimit {
		return &messageLimit{Limiter: rate.NewLimiter(rate.Every(c.throttle.Interval), c.throttle.Burst)}
	})
	if !ok {
		return checked
	}
	if !a.Allow() {
		a.suppressed.Add(1)
		return checked
	}
	if n := a.suppressed.Swap(0); n > 0 {
		return c.Core.With([]zap.Field{zap.Int64("suppressed", n)}).Check(entry, checked)
	}
	return c.Core.Check(entry, checked)
}
