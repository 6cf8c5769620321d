package doctest_test

import (
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
)

// matches returns the first group of each match, of which there must be some.
func matches(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	require.NotEmpty(t, groups, pattern)
	return groups
}

func TestTheReferencesAreComplete(t *testing.T) {
	options := read(t, "docs/options.md")
	for _, block := range []config.Block{
		new(config.Config), new(config.Policy), new(config.Replay), new(config.Budget), new(config.Cooldown), new(config.Stream),
		new(config.Breaker), new(config.Limit),
	} {
		for _, each := range block.Options() {
			assert.Regexp(t, "(?m)^(\\||##) `"+each.Name+"[ `]", options)
		}
	}
	for _, each := range option.Of(new(config.Credentials)) {
		assert.Regexp(t, "(?m)^\\| `"+each.Name+" ", read(t, "docs/credentials.md"))
	}
	assert.ElementsMatch(t, policy.PresetNames(), matches(t, "(?m)^## `(\\w+)`", read(t, "docs/presets.md")))
	assert.ElementsMatch(t, matches(t, `Reason = "(\w+)"`, read(t, "policy/reason.go")+read(t, "internal/queue/attempt.go")),
		matches(t, "(?m)^\\| `(\\w+)` \\|", read(t, "docs/troubleshooting.md")))
	for _, flag := range matches(t, `(?m)^ +(?:-[^h], )? *(--[\w-]+) `, caddytest.Run(t, "", "explain-retry", "--help").Stdout) {
		assert.Contains(t, read(t, "docs/rules.md"), "`"+flag+"`")
	}
}

func TestEveryFieldThatTheRuleReferenceListsExists(t *testing.T) {
	for _, field := range matches(t, "`(input\\.[^`]+)`", read(t, "docs/rules.md")) {
		assert.NoError(t, policy.Policy{Rule: field + " == " + field}.Validate())
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			found, _ := filepath.Glob(filepath.Join(root, target))
			if assert.NotEmpty(t, found, "%s links to %s", page, target) && link[2] != "" {
				var anchors []string
				for _, heading := range matches(t, `(?m)^#+ (.*)`, read(t, target)) {
					anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
				}
				assert.Contains(t, anchors, link[2], page)
			}
		}
	}
}
