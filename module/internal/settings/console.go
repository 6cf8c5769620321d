package settings

import (
	"cmp"
	"errors"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// Console is the JSON form of retry_console.
type Console struct {
	// The users who may open it, exactly as the authentication in front names them. Required.
	Allow config.List `json:"allow,omitzero"`
	// A placeholder that says who the user is. Default: {http.auth.user.id}.
	User string `json:"user,omitempty"`
	// Shows all, and changes nothing. Default: off.
	ReadOnly config.Switch `json:"read_only,omitempty"`
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (c *Console) UnmarshalJSON(data []byte) error { return option.DecodeJSON(data, option.Of(c)) }

// UnmarshalCaddyfile reads this syntax:
//
//	retry_console [<matcher>] {
//		allow <user>...
//		user <placeholder>
//		read_only
//	}
func (c *Console) UnmarshalCaddyfile(tokens *caddyfile.Dispenser) error {
	tokens.Next()
	if tokens.NextArg() {
		return tokens.Errf("retry_console takes no arguments, but got %q; put options in a { block }", tokens.Val())
	}
	return option.ParseBlock(tokens, option.Of(c), func() error { _, err := c.Compile(); return err })
}

// ConsoleValues is a checked [Console], with its defaults filled in.
type ConsoleValues struct {
	Allow    []string
	User     string
	ReadOnly bool
}

// Compile checks the options. Its error joins a fault for each mistake.
func (c *Console) Compile() (*ConsoleValues, error) {
	check := new(option.Checker)
	v := &ConsoleValues{
		Allow: c.Allow, User: template(check, "user", cmp.Or(c.User, "{http.auth.user.id}")), ReadOnly: check.Enabled("read_only", string(c.ReadOnly)),
	}
	if len(c.Allow) == 0 {
		check.Note("allow", errors.New("want the users who may open the console, such as allow ann bob"))
	}
	for _, user := range c.Allow {
		if user == "*" || placeholder.MatchString(user) {
			check.Refuse("allow", user, "the name of a user; there are no patterns or placeholders")
		}
	}
	if overlap(headersIn(v.User), credentialHeaders) {
		check.Note("user", errors.New("it reads a credential, and the user is shown and logged; put basic_auth or forward_auth in front"))
	}
	return v, check.Err()
}
