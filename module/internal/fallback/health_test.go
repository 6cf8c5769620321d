package fallback

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const bench = 10 * time.Second

func admitted(t *testing.T, s *targetHealth) admission {
	t.Helper()
	admission, ok := s.admit(bench)
	require.True(t, ok)
	return admission
}

func skipped(s *targetHealth) bool {
	_, ok := s.admit(bench)
	return !ok
}

func TestOnlyAProbeEndsABench(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(targetHealth)
		early, late := admitted(t, s), admitted(t, s)
		assert.Equal(t, time.Second, admitted(t, s).fail(refused, time.Second, bench))
		assert.False(t, early.succeed())
		assert.Zero(t, late.fail(badStatus, 0, bench))
		time.Sleep(time.Second - 1)
		assert.True(t, skipped(s))

		time.Sleep(time.Nanosecond)
		probe := admitted(t, s)
		assert.True(t, skipped(s))
		assert.Equal(t, bench, probe.fail(badStatus, 0, bench), "one failed probe is enough")
		time.Sleep(bench)
		assert.True(t, admitted(t, s).succeed())
		assert.Zero(t, admitted(t, s).probe)
	})
}

func TestAProbeThatShowsNothingMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(targetHealth)
		admitted(t, s).fail(refused, time.Second, bench)
		time.Sleep(time.Second)
		admitted(t, s).abandon()

		silent := admitted(t, s)
		time.Sleep(bench - 1)
		assert.True(t, skipped(s))
		time.Sleep(time.Nanosecond)
		admitted(t, s)
		silent.abandon()
		assert.True(t, skipped(s), "the newer probe is still under way")
	})
}

func TestManyShortHintsDoNotAddUpToALongBench(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(targetHealth)
		for _, admission := range []admission{admitted(t, s), admitted(t, s), admitted(t, s), admitted(t, s)} {
			admission.fail(refused, time.Second, bench)
		}
		time.Sleep(time.Second)
		assert.False(t, skipped(s))
	})
}
