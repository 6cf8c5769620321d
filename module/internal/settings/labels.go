package settings

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/option"
)

// MaxLabels is how many labels one block may have.
const MaxLabels = 8

var labelName = regexp.MustCompile(`^[\w.-]{1,64}$`)

// credentialHeaders always hold one.
var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key"}

// compileLabels returns the placeholder of each label. Operators see labels, so none may read a credential or what sign reads.
func compileLabels(check *option.Checker, labels map[string]string, signs []string) map[string]string {
	if len(labels) > MaxLabels {
		check.Note("label", fmt.Errorf("there are %d; want at most %d", len(labels), MaxLabels))
	}
	secretHeaders, secrets := slices.Concat(credentialHeaders, headersIn(signs...)), Placeholders(strings.Join(signs, " "))
	compiled, seen := map[string]string{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if !labelName.MatchString(name) {
			check.Refuse("label", name, "a name of up to 64 letters, digits, _, - and ., such as customer")
			continue
		}
		text := template(check, "label: "+name, labels[name])
		switch {
		case seen[strings.ToLower(name)]:
			check.Note("label: "+name, errors.New("given twice; the letter case of a name does not count"))
		case overlap(headersIn(text), secretHeaders), overlap(Placeholders(text), secrets):
			check.Note("label: "+name, errors.New("it reads a credential, and operators see a label as it is; use a value that is no secret"))
		}
		compiled[name], seen[strings.ToLower(name)] = text, true
	}
	return compiled
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(each string) bool { return slices.Contains(b, each) })
}
