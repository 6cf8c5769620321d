package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// Expand fills in the {env.*} and {file.*} of an option, none of which may be empty. Other braces stay, since a secret may have them.
// Its error does not quote the text.
func Expand(option, text string) (string, error) { return expand(option, text, ValueOf) }

// expandExactly is Expand for the values by which a store is found and opened. Those must stay as they were when it was made.
func expandExactly(option, text string) (string, error) {
	return expand(option, text, caddy.NewReplacer().GetString)
}

// ValueOf reads a placeholder such as env.NAME or file./path, without what an editor may have put around its value.
func ValueOf(name string) (value string, known bool) {
	value, known = caddy.NewReplacer().GetString(name)
	return strings.Trim(value, " \t\r\n\ufeff"), known
}

func expand(option, text string, valueOf func(name string) (string, bool)) (string, error) {
	var faults []error
	filled := placeholder.ReplaceAllStringFunc(text, func(found string) string {
		value, known := valueOf(found[1 : len(found)-1])
		if !known && !strings.HasPrefix(found, "{file.") {
			return found
		}
		if value == "" {
			faults = append(faults, fmt.Errorf("%s: %s is empty or cannot be read", option, found))
		}
		return value
	})
	return filled, errors.Join(faults...)
}
