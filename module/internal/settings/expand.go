package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// Expand fills in the {env.*} and {file.*} of an option, none of which may be empty. Other braces stay, since a secret may have them.
// Its error does not quote the text.
func Expand(option, text string) (string, error) {
	var faults []error
	replacer := caddy.NewReplacer()
	filled := placeholder.ReplaceAllStringFunc(text, func(found string) string {
		value, known := replacer.GetString(found[1 : len(found)-1])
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
