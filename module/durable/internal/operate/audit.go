package operate

import (
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// Action is something that an operator does, as the log and the metrics call it.
type Action string

// The actions. The first three are those of a queue.Action too.
const (
	Redeliver   Action = "redeliver"
	Cancel      Action = "cancel"
	Purge       Action = "purge"
	Pause       Action = "pause"
	Resume      Action = "resume"
	ShowContent Action = "show_content"
	Free        Action = "free"
	Settle      Action = "settle"
	Switch      Action = "switch"
)

var actionCounts = map[Action]*atomic.Int64{
	Redeliver: {}, Cancel: {}, Purge: {}, Pause: {}, Resume: {}, ShowContent: {}, Free: {}, Settle: {}, Switch: {},
}

// Audit logs an action on the queue, keys or switch with this name, whether or not it has worked.
func Audit(log *zap.Logger, action Action, name string, err error, details ...zap.Field) {
	details = append([]zap.Field{zap.String("action", string(action)), zap.String("name", name)}, details...)
	if err != nil {
		log.Warn("an operator's action has failed", append(details, zap.Error(err))...)
		return
	}
	actionCounts[action].Add(1)
	log.Info("an operator has acted", details...)
}

// Collect gives the metric of the actions.
func Collect(scrape observe.Scrape) {
	for action, n := range actionCounts {
		scrape.With("action", string(action)).Counter("operator_actions_total", "What operators have done on this instance.", n.Load())
	}
}
