package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/caddy-retry/caddy-retry/policy/internal/rule"
)

// parseFile reads the documents of one policy file, and returns its policies by name.
func parseFile(name string, text []byte) ([]*matcher, error) {
	var all []*matcher
	var faults []error
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			faults = append(faults, syntaxError(name, err))
			break
		}
		if len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null" {
			root := node{file: name, faults: &faults}.child("document", document.Content[0])
			all = append(all, readDocument(root)...)
		}
	}
	slices.SortStableFunc(all, func(a, b *matcher) int { return strings.Compare(a.name, b.name) })
	return all, errors.Join(faults...)
}

// syntaxError gives the parser's message the file:line form of every other fault.
func syntaxError(file string, err error) error {
	if rest, ok := strings.CutPrefix(err.Error(), "yaml: line "); ok {
		return fmt.Errorf("%s:%s", file, rest)
	}
	return fmt.Errorf("%s: %w", file, err)
}

func readDocument(n node) []*matcher {
	fields := n.fields([]string{"apiVersion", "kind", "spec"}, "metadata")
	fields["apiVersion"].oneOf("caddy-retry/v1", "atmos/v1")
	fields["kind"].oneOf("Policy")
	for _, value := range fields["metadata"].fields(nil, "name", "description") {
		value.text()
	}
	policies := fields["spec"].fields([]string{"policies"})["policies"].entries()

	var matchers []*matcher
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		matchers = append(matchers, readPolicy(policies[name]))
	}
	return matchers
}

func readPolicy(n node) *matcher {
	m := &matcher{name: n.key, source: n.place()}
	if strings.TrimSpace(m.name) == "" {
		n.fail("a policy needs a name")
	}
	fields := n.fields([]string{"on", "action"}, "description", "match", "status", "errors", "rule", "prelude", "credential", "credential_header", "with")
	fields["description"].text()

	for _, item := range fields["on"].items() {
		if text, ok := item.text(); ok {
			selector, err := parseEvent(text)
			item.check(err)
			m.events = append(m.events, selector)
		}
	}
	var err error
	m.status, err = ParseStatus(fields["status"].texts()...)
	fields["status"].check(err)
	m.kinds, err = ParseKinds(fields["errors"].texts()...)
	fields["errors"].check(err)
	m.rule, m.prelude = fields["rule"].expression(rule.Compile), fields["prelude"].expression(rule.Compile)
	m.blames = CredentialFault(fields["credential"].oneOf(string(CredentialInvalid), string(CredentialThrottled)))
	m.credentialHeader = readCredentialHeader(fields["credential_header"])
	m.tags, m.labels = readMatch(fields["match"])

	switch with := fields["with"]; fields["action"].oneOf("retry", "deny") {
	case "retry":
		if !with.given() {
			n.fail("with.max_attempts is required for the action retry")
		}
		m.settings, m.retryAfter = readSettings(with)
	case "deny":
		m.deny = true
		if with.given() {
			with.fail("a deny never retries, so it takes no retry settings")
		}
	}
	return m
}

func readMatch(n node) (tags []string, labels map[string]string) {
	fields := n.fields(nil, "tags", "labels")
	labels = map[string]string{}
	for key, value := range fields["labels"].entries() {
		labels[key], _ = value.text()
	}
	return fields["tags"].texts(), labels
}

func readSettings(n node) (s Settings, retryAfter *rule.Rule) {
	names := settingNames()
	fields := n.fields(names[:1], append(names[1:], "retry_after")...) // max_attempts comes first
	for _, name := range names {
		if text, ok := fields[name].text(); ok {
			fields[name].check(s.Set(name, text))
		}
	}
	return s, fields["retry_after"].expression(rule.CompileWait)
}

func (n node) expression(compile func(string) (*rule.Rule, error)) *rule.Rule {
	text, ok := n.text()
	if !ok {
		return nil
	}
	compiled, err := compile(text)
	n.check(err)
	return compiled
}

// oneOf reads a word in any letter case, and returns it as it is spelt in choices.
func (n node) oneOf(choices ...string) string {
	text, ok := n.text()
	if !ok {
		return ""
	}
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if i < 0 {
		n.check(fmt.Errorf("%q is not accepted; want %s", text, strings.Join(choices, " or ")))
		return ""
	}
	return choices[i]
}
