package durable

import (
	"context"
	"log/slog"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// storeLog writes to the log of the configuration that is loaded now, since a store outlives the one that opened it.
type storeLog struct{}

func (*storeLog) Enabled(context.Context, slog.Level) bool { return true }
func (r *storeLog) WithAttrs([]slog.Attr) slog.Handler     { return r }
func (r *storeLog) WithGroup(string) slog.Handler          { return r }

func (*storeLog) Handle(_ context.Context, record slog.Record) error {
	var fields []zap.Field
	for attr := range record.Attrs {
		fields = append(fields, zap.Any(attr.Key, attr.Value.Any()))
	}
	level, _ := zapcore.ParseLevel(strings.ToLower(record.Level.String()))
	caddy.Log().Named(appName).Log(level, record.Message, fields...)
	return nil
}
