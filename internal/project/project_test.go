// Package project_test holds the rules for the repository as a whole.
package project_test

import (
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

const (
	root  = "github.com/caddy-retry/caddy-retry"
	caddy = "github.com/caddyserver/caddy/v2"
)

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	require.NoError(t, err, args)
	return string(out)
}

func TestImportsPointOneWay(t *testing.T) {
	heavy := []string{"github.com/caddyserver/", "go.uber.org/zap", "github.com/prometheus/", root + "/module", root + "/caddyfile"}
	for pkg, forbidden := range map[string][]string{
		"policy":           append([]string{root + "/transport"}, heavy...),
		"transport":        heavy,
		"internal/queue":   heavy,
		"internal/dedupe":  heavy,
		"internal/webhook": append([]string{root + "/internal/store"}, heavy...),
		"module":           {"modernc.org/sqlite", "github.com/riverqueue/", root + "/internal/store"},
		"internal/outcome": heavy,
		"internal/option":  {root + "/module", root + "/caddyfile", root + "/transport"},
		"module/config":    {root + "/caddyfile", root + "/transport", root + "/module\n"},
		"caddyfile":        {root + "/transport", root + "/module\n"},
		"":                 {root + "/internal/caddytest", root + "/internal/bench", "github.com/stretchr/"},
	} {
		dependencies := goTool(t, "list", "-deps", path.Join(root, pkg))
		for _, name := range forbidden {
			assert.NotContains(t, dependencies, name, "imported by %q", pkg)
		}
	}
}

func TestNoVersionOfCaddysIsRaised(t *testing.T) {
	ours := map[string]string{}
	for _, need := range gjson.Get(goTool(t, "mod", "edit", "-json"), "Require").Array() {
		ours[need.Get("Path").Str] = need.Get("Version").Str
	}
	file := strings.TrimSpace(goTool(t, "list", "-m", "-f", "{{.GoMod}}", caddy))
	theirs := gjson.Get(goTool(t, "mod", "edit", "-json", file), "Require").Array()
	require.NotEmpty(t, theirs)
	for _, need := range theirs {
		if version, shared := ours[need.Get("Path").Str]; shared {
			assert.Equal(t, need.Get("Version").Str, version, need.Get("Path").Str)
		}
	}
}

func TestOneCopyOfCELIsLinked(t *testing.T) {
	assert.Equal(t, 1, strings.Count(goTool(t, "list", "-deps", root+"/cmd/caddy-retry"), "/cel-go/cel\n"))
}

func TestSystemsWithoutSQLiteGetTheLeanBuild(t *testing.T) {
	for arch, stores := range map[string]bool{"amd64": true, "arm": true, "mips": false, "mips64le": false} {
		t.Setenv("GOOS", "linux")
		t.Setenv("GOARCH", arch)
		assert.Equal(t, stores, strings.Contains(goTool(t, "list", "-deps", root), "modernc.org/sqlite"), arch)
	}
}
