package fallback

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// journal names targets and reasons. Nothing of a request or a target's configuration reaches it.
type journal struct{ *zap.Logger }

func newJournal(logger *zap.Logger, name string) journal {
	const eachSecond = 20 // of each message, so that an outage does not flood the disk
	return journal{logger.With(zap.String("name", name)).WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, time.Second, eachSecond, 0)
	}))}
}

func (j journal) moved(from, to stop, why reason, status int) {
	if entry := j.Check(zap.InfoLevel, "leaving target"); entry != nil {
		next := zap.Skip() // the request waits first
		if to.target != nil {
			next = zap.String("next", to.name)
		}
		entry.Write(zap.String("target", from.name), zap.String("reason", string(why)), zap.Int("status", status), next)
	}
}

func (j journal) benched(target string, why reason, hinted bool, d time.Duration) {
	j.Warn("target benched", zap.String("target", target), zap.String("reason", string(why)),
		zap.Duration("for", d), zap.Bool("hinted", hinted))
}

func (j journal) restored(target string) { j.Info("target is back", zap.String("target", target)) }

func (j journal) refused(status int, soonest time.Duration) {
	j.Warn("no target is free", zap.Int("status", status), zap.Duration("first_free_in", soonest))
}

func (j journal) notKept(err error) {
	j.Warn("a request body cannot be kept on disk, so it goes to one target only", zap.Error(err))
}

func noteInAccessLog(r *http.Request, target string, moves int) {
	if extra, ok := r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
		extra.Set(zap.Dict("retry_fallback", zap.String("target", target), zap.Int("moves", moves)))
	}
}
