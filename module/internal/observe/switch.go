package observe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// SwitchPath is where the admin API takes a [SwitchCommand].
const SwitchPath = "/retry/switch"

// SwitchCommand is what an operator asks.
type SwitchCommand struct {
	State string `json:"state"`          // "off" or "on"
	Name  string `json:"name,omitempty"` // empty for all
	For   string `json:"for,omitempty"`  // with "off": the duration after which it ends by itself
}

// SwitchPosition is that of the switch for one name.
type SwitchPosition struct {
	Off   bool      `json:"off"`
	Until time.Time `json:"until,omitzero"`
}

// Switches let an operator turn retries off in a running process, by the name of a transport or a fallback. The zero value has all on.
type Switches struct {
	mu        sync.Mutex
	positions atomic.Pointer[map[string]*SwitchPosition] // copied on write; the empty name is for those without their own
}

// switches are the ones that the transports and fallbacks obey. They outlast a reload.
var switches Switches

// Switch is the one that the transports and fallbacks of one name obey.
type Switch struct{ name string }

// KeepSwitch returns the switch of a name, which the admin API accepts until holder is released.
func KeepSwitch(holder *lifecycle.Holder, name string) *Switch {
	return lifecycle.Keep(holder, name, &Switch{name})
}

// Off takes no lock.
func (s *Switch) Off() bool { return PositionOf(s.name).Off }

// PositionOf returns that of the switch for a name.
func PositionOf(name string) SwitchPosition { return switches.Position(name) }

// Position returns that of one name. It takes no lock.
func (b *Switches) Position(name string) SwitchPosition {
	if positions := b.positions.Load(); positions != nil {
		for _, key := range [...]string{name, ""} {
			if p := (*positions)[key]; p != nil {
				return *p
			}
		}
	}
	return SwitchPosition{}
}

// Set moves the switch of one name, or with the empty name of all. If lasts is above zero, the move
// is taken back after that long, unless a later move has replaced it, and lapsed is told what holds then.
func (b *Switches) Set(name string, off bool, lasts time.Duration, lapsed func(SwitchPosition)) {
	p := &SwitchPosition{Off: off}
	if lasts > 0 {
		p.Until = time.Now().Add(lasts)
	}
	b.change(func(positions map[string]*SwitchPosition) {
		if name == "" {
			clear(positions)
		}
		positions[name] = p
	})
	if lasts > 0 {
		time.AfterFunc(lasts, func() {
			var current bool
			b.change(func(positions map[string]*SwitchPosition) {
				current = positions[name] == p
				if current {
					delete(positions, name)
				}
			})
			if current {
				lapsed(b.Position(name))
			}
		})
	}
}

func (b *Switches) change(edit func(map[string]*SwitchPosition)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	positions := map[string]*SwitchPosition{}
	if old := b.positions.Load(); old != nil {
		maps.Copy(positions, *old)
	}
	edit(positions)
	b.positions.Store(&positions)
}

// SwitchPositions returns that of each transport's and fallback's name.
func SwitchPositions() map[string]SwitchPosition {
	positions := map[string]SwitchPosition{}
	for _, s := range lifecycle.All[Switch]() {
		positions[s.name] = switches.Position(s.name)
	}
	return positions
}

// serveSwitch answers with the positions. A POST moves a switch first.
func serveSwitch(req *http.Request) (map[string]SwitchPosition, error) {
	if req.Method != http.MethodPost {
		return SwitchPositions(), nil
	}
	var c SwitchCommand
	decoder := json.NewDecoder(io.LimitReader(req.Body, 64<<10))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&c)
	if err != nil {
		err = fmt.Errorf("want an object with state, and perhaps name and for: %w", err)
	} else {
		err = c.Run()
	}
	if err != nil {
		return nil, caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: err}
	}
	return SwitchPositions(), nil
}

// Run moves the switch. Its error is a mistake in the command.
func (c SwitchCommand) Run() (err error) {
	names := slices.Sorted(maps.Keys(SwitchPositions()))
	off := strings.EqualFold(c.State, "off")
	if !off && !strings.EqualFold(c.State, "on") {
		return fmt.Errorf("state: %q is not accepted; want off or on", c.State)
	}
	if c.Name != "" && !slices.Contains(names, c.Name) {
		return fmt.Errorf("name: no transport or fallback is called %q; want one of %q", c.Name, names)
	}
	var lasts time.Duration
	if c.For != "" {
		lasts, err = option.ParseDuration(c.For)
		if err != nil || lasts <= 0 || !off {
			return fmt.Errorf("for: %q is not accepted; want a duration above zero, such as 30m, and only with off", c.For)
		}
	}

	logger := func() *zap.Logger { // a reload may have replaced it
		return caddy.Log().Named("http.reverse_proxy.transport.retry").With(zap.String("name", cmp.Or(c.Name, "*")))
	}
	switches.Set(c.Name, off, lasts, func(then SwitchPosition) {
		if !then.Off { // or the switch for all still holds
			logger().Info("retries switched on", zap.Bool("lapsed", true))
		}
	})
	if off {
		logger().Warn("retries switched off", zap.Duration("for", lasts))
	} else {
		logger().Info("retries switched on")
	}
	return nil
}
