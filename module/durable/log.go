package durable

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// storeLog writes to the log of the configuration that is loaded now, since a store outlives the one that opened it.
type storeLog struct {
	throttle *observe.Throttle // nil for none
}

func (r *storeLog) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn || level >= slog.LevelInfo && r.throttle == nil
}

func (r *storeLog) WithAttrs([]slog.Attr) slog.Handler { return r }

// WithGroup gives the log of River, which tells of its routine at info, and of an outage many times a second.
func (r *storeLog) WithGroup(string) slog.Handler {
	return &storeLog{&observe.Throttle{Interval: 10 * time.Second, Burst: 1}}
}

func (r *storeLog) Handle(_ context.Context, record slog.Record) error {
	var fields []zap.Field
	for attr := range record.Attrs {
		fields = append(fields, zap.Any(attr.Key, attr.Value.Any()))
	}
	logger := caddy.Log().Named(appName)
	if r.throttle != nil {
		logger = r.throttle.Wrap(logger)
	}
	level, _ := zapcore.ParseLevel(strings.ToLower(record.Level.String()))
	logger.Log(level, record.Message, fields...)
	return nil
}
