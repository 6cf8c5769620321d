package fallback

import (
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// handlerLog names targets and reasons. Nothing of a request or a target's configuration reaches it.
type handlerLog struct{ *zap.Logger }

func newHandlerLog(logger *zap.Logger, name string) handlerLog {
	throttle := &observe.Throttle{Interval: time.Second / 20, Burst: 20}
	return handlerLog{throttle.Wrap(logger.With(zap.String("name", name)))}
}

func (l handlerLog) moved(from string, to step, why reason, status int) {
	if entry := l.Check(zap.InfoLevel, "leaving target"); entry != nil {
		next := zap.Skip()
		if to.action == send {
			next = zap.String("next", to.name)
		}
		entry.Write(zap.String("target", from), zap.String("reason", string(why)), zap.Int("status", status), next)
	}
}

func (l handlerLog) skipped(target, cause string) {
	l.Info("skipping target", zap.String("target", target), zap.String("reason", string(badBody)), zap.String("cause", cause))
}

func (l handlerLog) benched(target string, why reason, hinted bool, d time.Duration) {
	l.Warn("target benched", zap.String("target", target), zap.String("reason", string(why)),
		zap.Duration("for", d), zap.Bool("hinted", hinted))
}

func (l handlerLog) restored(target string) { l.Info("target is back", zap.String("target", target)) }

func (l handlerLog) refused(status int, soonest time.Duration) {
	l.Warn("no target is free", zap.Int("status", status), zap.Duration("first_free_in", soonest))
}

func (l handlerLog) notKept(err error) {
	l.Warn("a request body cannot be kept on disk, so it goes to one target only", zap.Error(err))
}
