package console

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

func TestTheTimeLineHasEachWaitEachRedeliveryAndWhatIsNotKept(t *testing.T) {
	var d operate.Detail
	d.State, d.AcceptedAt = queue.Delivered, time.Unix(0, 0)
	for i, number := range []int{1, 2, 9, 1} {
		d.History = append(d.History, queue.Attempt{Number: number, At: time.Unix(int64(10*i+1), 0), DurationMS: 2000, Status: []int{200, 503, 200, 200}[i]})
	}
	type brief struct {
		waited                 time.Duration
		omitted                int
		redelivered, succeeded bool
	}
	var got []brief
	for _, e := range timelineOf(d) {
		got = append(got, brief{e.Waited / time.Second, e.Omitted, e.Redelivered, e.Succeeded})
	}
	assert.Equal(t, []brief{{1, 0, false, false}, {8, 0, false, false}, {8, 6, false, true}, {8, 0, true, true}}, got)
}

func TestAFormBecomesTheFilterOfTheAdminAPIAndBack(t *testing.T) {
	filter := filterIn(operate.Query{
		"label:order": {" a:7 "}, "label:type": {""}, "group": {`""`}, "state": {""}, "since": {"2026-03-01 09:00:05\u00a0UTC"}, "until": {"1H"},
	})
	assert.Equal(t, "group=&label=order%3Aa%3A7&since=2026-03-01T09%3A00%3A05Z&until=1H", filter.Encode())
	assert.Equal(t, filterForm{Group: `""`, Since: "2026-03-01T09:00:05Z", Until: "1H", Labels: []labelField{{"type", ""}, {"order", "a:7"}}},
		formOf(filter, []string{"type"}))
}

func TestTheChartShowsOneFailureAmongThousands(t *testing.T) {
	var s observe.UpstreamStatus
	s.Steps[0], s.Steps[29] = observe.Step{FirstTry: 2500}, observe.Step{FirstTry: 4998, Saved: 1, Failed: 1}
	c := chartOf(s)
	assert.Equal(t, observe.Step{FirstTry: 7498, Saved: 1, Failed: 1}, c.Total)
	assert.Equal(t, chartBar{"first", 1, 52, 48}, c.Bars[0])
	assert.InDeltaSlice(t, []float64{500, 2, 0}, []float64{c.Peak, c.Bars[3].Height, c.Bars[3].Y}, 0.1)
}

func TestFiguresAreWrittenForPeople(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Millisecond: "0 ms", 1250 * time.Millisecond: "1.2 s", 59 * time.Second: "59 s", 61 * time.Second: "1 min 1 s", 11*time.Hour + time.Minute: "11 h", 50 * time.Hour: "2 d 2 h",
	} {
		assert.Equal(t, want, strings.ReplaceAll(span(d), "\u00a0", " "))
	}
	assert.Equal(t, []string{"0%", "<0.1%", "23.6%", "100%"}, []string{percent(0), percent(0.0001), percent(0.2359), percent(1)})
}

func TestJSONIsLaidOutUnlessThatWouldBlowItUp(t *testing.T) {
	assert.Equal(t, "{\n  \"a\": 1e999\n}", indented(`{"a":1e999}`))
	assert.Empty(t, indented(`{"a":`))
	assert.Empty(t, indented(strings.Repeat("[", 17)+strings.Repeat("]", 17)))
}
