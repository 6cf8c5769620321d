package ledgers

import (
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/stretchr/testify/assert"
)

func TestABuildWithoutAStoreSaysSo(t *testing.T) {
	_, err := Open(caddy.Context{})
	assert.ErrorContains(t, err, "the lean build leaves out")
}
