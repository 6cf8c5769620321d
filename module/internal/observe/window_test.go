package observe

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/policy"
)

func TestAStepMovesThroughTheWindowAndThenLeavesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w window
		w.current().requests.Add(6)
		w.current().saved.Add(2)
		w.current().failed.Add(1)
		for age := range windowSteps + 1 {
			s := UpstreamStatus{Reasons: map[policy.Reason]int64{}}
			w.addTo(&s)
			var want [windowSteps]Step
			if age < windowSteps {
				want[windowSteps-1-age] = Step{FirstTry: 3, Saved: 2, Failed: 1}
			}
			assert.Equal(t, want, s.Steps, age)
			time.Sleep(StepLength)
			w.current()
		}
		assert.Len(t, w.steps, windowSteps)
	})
}
