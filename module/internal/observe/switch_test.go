package observe_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

func TestANameOverridesTheSwitchForAllUntilThatMovesAgain(t *testing.T) {
	var b observe.Switches
	off := func() [2]bool { return [2]bool{b.Position("a").Off, b.Position("b").Off} }
	assert.Equal(t, [2]bool{false, false}, off())
	b.Set("", true, 0, nil)
	b.Set("a", false, 0, nil)
	assert.Equal(t, [2]bool{false, true}, off())
	b.Set("a", true, 0, nil)
	b.Set("", false, 0, nil)
	assert.Equal(t, [2]bool{false, false}, off())
}

func TestATimedMoveLapsesUnlessItWasReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b observe.Switches
		lapses := make(chan string, 2)
		b.Set("a", true, time.Minute, func(observe.SwitchPosition) { lapses <- "a" })
		b.Set("b", true, time.Minute, func(observe.SwitchPosition) { lapses <- "b" })
		b.Set("b", true, 0, nil)
		assert.Equal(t, time.Minute, time.Until(b.Position("a").Until))

		time.Sleep(time.Hour)
		assert.False(t, b.Position("a").Off)
		assert.True(t, b.Position("b").Off)
		assert.Equal(t, "a", <-lapses)
		assert.Empty(t, lapses)
	})
}

func TestANameThatLapsesFollowsTheSwitchForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b observe.Switches
		then := make(chan observe.SwitchPosition)
		b.Set("", true, 0, nil)
		b.Set("a", true, time.Minute, func(p observe.SwitchPosition) { then <- p })
		assert.Equal(t, observe.SwitchPosition{Off: true}, <-then)
	})
}
