package settings

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// Store is the JSON form of the app retry_store. Its values may hold {env.*} and {file.*} placeholders,
// which keep a password or a secret out of the configuration that the admin API shows.
type Store struct {
	// The path of an SQLite file. Default: retry/store.db in Caddy's data folder.
	SQLite string `json:"sqlite,omitempty"`
	// The URL of a PostgreSQL database, in place of SQLite.
	Postgres string `json:"postgres,omitempty"`
	// The first encrypts what is stored. The others are older ones, which only decrypt.
	Secret config.List `json:"secret,omitzero"`
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (s *Store) UnmarshalJSON(data []byte) error { return option.DecodeJSON(data, option.Of(s)) }

// UnmarshalCaddyfile reads this syntax:
//
//	retry_store sqlite [<path>] | postgres <url> [{
//		secret <text> [<older text>...]
//	}]
func (s *Store) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	switch args := append(d.RemainingArgs(), ""); {
	case strings.EqualFold(args[0], "sqlite") && len(args) <= 3:
		s.SQLite = args[1]
	case strings.EqualFold(args[0], "postgres") && len(args) == 3 && args[1] != "":
		s.Postgres = args[1]
	default:
		return d.Err("retry_store: want sqlite [<path>] or postgres <url>")
	}
	return option.ParseBlock(d, []option.Option{{Name: "secret", Field: &s.Secret}}, func() error { return nil })
}

// Resolve fills in the placeholders and the default, and makes the path absolute.
func (s Store) Resolve() (resolved Store, err error) {
	if s.SQLite != "" && s.Postgres != "" {
		return Store{}, errors.New("give sqlite or postgres, not both")
	}
	var faults []error
	fill := func(expand func(option, text string) (string, error), name, text string) string {
		filled, err := expand(name, text)
		faults = append(faults, err)
		return filled
	}
	resolved = Store{SQLite: fill(expandExactly, "sqlite", s.SQLite), Postgres: fill(Expand, "postgres", s.Postgres)}
	for _, secret := range s.Secret {
		resolved.Secret = append(resolved.Secret, fill(expandExactly, "secret", secret))
	}
	if s.SQLite == "" && s.Postgres == "" {
		resolved.SQLite = filepath.Join(caddy.AppDataDir(), "retry", "store.db")
	}
	if resolved.SQLite != "" {
		resolved.SQLite, err = filepath.Abs(resolved.SQLite)
	}
	return resolved, errors.Join(append(faults, err)...)
}
