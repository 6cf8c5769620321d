package observe

import (
	"cmp"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/policy"
)

// CredentialsPath is where the admin API serves a list of [CredentialStatus].
const CredentialsPath = "/retry/credentials"

// CredentialStatus is one key or token of the transports with one name. Its counts are since it was first loaded.
type CredentialStatus struct {
	Transport   string           `json:"transport"`
	Name        string           `json:"name"`
	State       credential.State `json:"state"`
	LeftSeconds float64          `json:"left_seconds"` // of its rest, or until it gets its next request while it is out
	Requests    int64            `json:"requests"`
	Refusals    int64            `json:"refusals"`
}

// credentialStates go from the best to the worst.
var credentialStates = []credential.State{credential.Ready, credential.Resting, credential.Out}

// Severity is higher for a worse state.
func (s CredentialStatus) Severity() int { return slices.Index(credentialStates, s.State) }

// Credentials lists those of all transports.
func Credentials() []CredentialStatus {
	all := []CredentialStatus{}
	for _, m := range lifecycle.All[meter]() {
		all = append(all, m.credentials()...)
	}
	slices.SortStableFunc(all, func(a, b CredentialStatus) int { return cmp.Compare(a.Transport, b.Transport) })
	return all
}

// credentials has one row for each name. If different keys share a name, it has their sums and the worst of their states.
func (m *meter) credentials() (rows []CredentialStatus) {
	type countedAs struct {
		name   string
		counts *credential.Counts
	}
	seen, index := map[countedAs]bool{}, map[string]int{}
	for _, o := range m.observers() {
		if o.controls.Credentials == nil {
			continue
		}
		for _, s := range o.controls.Credentials.Status() {
			if _, listed := index[s.Name]; !listed {
				index[s.Name], rows = len(rows), append(rows, CredentialStatus{Transport: m.name, Name: s.Name, State: credential.Ready})
			}
			if key := (countedAs{s.Name, s.Counts}); !seen[key] {
				seen[key] = true
				rows[index[s.Name]].add(s)
			}
		}
	}
	return rows
}

func (s *CredentialStatus) add(key credential.Status) {
	s.Requests, s.Refusals = s.Requests+key.Requests, s.Refusals+key.Refusals
	if slices.Index(credentialStates, key.State) > s.Severity() {
		s.State, s.LeftSeconds = key.State, key.Left.Seconds()
	}
}

func (s CredentialStatus) collect(scrape Scrape) {
	scrape.Counter("credential_requests_total", "Attempts that went with this key or token.", s.Requests)
	scrape.Counter("credential_refusals_total", "Those whose answer was a rate limit, or said that it is dead.", s.Refusals)
	for _, state := range credentialStates {
		scrape.With("state", string(state)).Flag("credential_state", "1 for the state that the key or token is in.", s.State == state)
	}
}

// KeyOut logs a key that requests now pass over.
func (o *Observer) KeyOut(name string, why policy.CredentialFault, lasts time.Duration) {
	o.log.usual.Warn("key is out", zap.String("credential", name), zap.String("reason", string(why)), zap.Duration("for", lasts))
}

// KeyBack logs a key that was out and has turned out to be alive.
func (o *Observer) KeyBack(name string) {
	o.log.usual.Info("key is back", zap.String("credential", name))
}

// KeyRepeated logs a key that is left out.
func (o *Observer) KeyRepeated(name, earlier string) {
	o.log.usual.Warn("key has the value of an earlier one, so it is left out", zap.String("credential", name), zap.String("earlier", earlier))
}

// KeyFileRead logs a change of the file.
func (o *Observer) KeyFileRead(path string, keys int, err error) {
	if err != nil {
		o.log.usual.Error("key file cannot be used, so the keys stay as they were", zap.String("file", path), zap.Error(err))
		return
	}
	o.log.usual.Info("key file read", zap.String("file", path), zap.Int("keys", keys))
}

// TokenFetched logs a request to an OAuth2 issuer.
func (o *Observer) TokenFetched(lifetime time.Duration, err error) {
	if err != nil {
		o.log.rare.Error("cannot get a token", zap.Error(err))
		return
	}
	o.log.usual.Info("got a token", zap.Duration("lifetime", lifetime.Round(time.Second)))
}
