package console

import (
	"errors"
	"html/template"
	"net/http"
	"os"
	"time"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/fallback"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/trouble"
)

// overview is what retry-status shows. Each list has the worst first.
type overview struct {
	Host     string
	Concerns []concern

	stored
	Upstreams   []trouble.Judged[observe.UpstreamStatus]
	Credentials []trouble.Judged[observe.CredentialStatus]
	Targets     []trouble.Judged[trouble.Target]
	Switches    map[string]observe.SwitchPosition
}

// stored is the part that the store must answer for.
type stored struct {
	Queues     []trouble.Judged[operate.Queue]
	Keys       []trouble.Judged[operate.KeyCounts]
	StoreFault string
}

// concern is a line of the summary at the top.
type concern struct {
	Kind, Name string
	Address    template.URL // empty if it has no page
	Words      []string
	// Grave says that requests are failing, or will stay undone until somebody acts.
	Grave bool
}

func (v *pageVisit) showOverview() error {
	o := overview{
		stored:      v.readStoreInTime(),
		Upstreams:   trouble.WorstFirst(observe.Upstreams(), trouble.OfUpstream),
		Credentials: trouble.WorstFirst(observe.Credentials(), trouble.OfCredential),
		Targets:     trouble.WorstFirst(trouble.Targets(fallback.Statuses()), trouble.OfTarget),
		Switches:    observe.SwitchPositions(),
	}
	o.Host, _ = os.Hostname() // The page does without.
	o.Concerns = o.concerns()
	return render(v, http.StatusOK, "overview", "Overview", o)
}

// readStoreInTime keeps a store that hangs from hiding the upstreams.
func (v *pageVisit) readStoreInTime() stored {
	read := make(chan stored, 1)
	go func() {
		s, err := v.readStore()
		if err != nil && !errors.Is(err, operate.ErrNoStore) {
			_, s.StoreFault = explain(err)
		}
		read <- s
	}()
	select {
	case s := <-read:
		return s
	case <-time.After(2 * time.Second):
		return stored{StoreFault: "The store has not answered within two seconds."}
	}
}

func (v *pageVisit) readStore() (stored, error) {
	operator, release, err := v.open(v.r.Context(), v.log)
	if err != nil {
		return stored{}, err
	}
	defer release()
	queues, err := operator.Queues()
	if err != nil {
		return stored{}, err
	}
	keys, err := operator.KeyNames()
	return stored{Queues: trouble.WorstFirst(queues, operate.Queue.Trouble), Keys: trouble.WorstFirst(keys, operate.KeyCounts.Trouble)}, err
}

// concerns has the grave ones first.
func (o overview) concerns() []concern {
	var grave, others []concern
	add := func(c concern) {
		if c.Grave {
			grave = append(grave, c)
		} else if len(c.Words) > 0 {
			others = append(others, c)
		}
	}
	if o.StoreFault != "" {
		add(concern{"Store", "queues and keys", "", []string{o.StoreFault}, true})
	}
	for _, u := range o.Upstreams {
		const oneInFive = 0.2 // Retries alone, which clients do not notice, weigh less than that.
		add(concern{"Upstream", u.Of.Name + " at " + u.Of.Upstream, "#upstreams", u.Words, u.Harm >= oneInFive})
	}
	for _, k := range o.Keys {
		add(concern{"Keys", k.Of.Name, link("keys", k.Of.Name), k.Words, k.Of.Unknown > 0})
	}
	for _, q := range o.Queues {
		add(concern{"Queue", q.Of.Name, link("queue", q.Of.Name), q.Words, q.Of.Dead+q.Of.PausedGroups > 0})
	}
	for _, c := range o.Credentials {
		add(concern{"Credential", c.Of.Name + " of " + c.Of.Transport, "#credentials", c.Words, false})
	}
	for _, t := range o.Targets {
		add(concern{"Fallback", t.Of.Name + " of " + t.Of.Fallback.Name, "#fallbacks", t.Words, false})
	}
	return append(grave, others...)
}

// mostConcerns is how many the summary lists. The sections below it have them all.
const mostConcerns = 8

// Leading are the concerns that the summary lists.
func (o overview) Leading() []concern { return o.Concerns[:min(len(o.Concerns), mostConcerns)] }

// Unlisted counts the rest.
func (o overview) Unlisted() int { return len(o.Concerns) - len(o.Leading()) }
