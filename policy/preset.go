package policy

import (
	"embed"
	"fmt"
	"strings"
)

// In a preset, a policy or deny that names POST says that a response which it matches means "not carried out".
//
//go:embed presets/*.yaml
var presetFiles embed.FS

// tooLargeDeny names the deny whose response concerns only its own request. Its hint is dropped, because the
// cool-down and the fallback would make other requests wait for it.
const tooLargeDeny = "openai-request-too-large"

// PresetNames lists the presets.
func PresetNames() []string {
	entries, _ := presetFiles.ReadDir("presets") // embedded, so it is there
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = strings.TrimSuffix(entry.Name(), ".yaml")
	}
	return names
}

// Preset returns the policy file of a preset, named in any letter case.
func Preset(name string) ([]byte, error) {
	text, err := presetFiles.ReadFile("presets/" + strings.ToLower(name) + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("%q is not a preset; want %s", name, join(PresetNames()))
	}
	return text, nil
}

func loadPreset(name string) ([]*matcher, error) {
	text, err := Preset(name)
	if err != nil {
		return nil, err
	}
	return parseFile("preset "+strings.ToLower(name), text)
}
