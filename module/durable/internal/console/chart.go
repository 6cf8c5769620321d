package console

import (
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// chartHeight is in the units of the picture, in which a step is 10 wide.
const chartHeight = 100

// chart is an upstream's five minutes as stacked bars.
type chart struct {
	Bars  []chartBar
	Total observe.Step
	// Peak is the requests a second of the tallest.
	Peak float64
}

// chartBar is one colour of one step.
type chartBar struct {
	Class     string
	X         int
	Y, Height float64
}

func chartOf(s observe.UpstreamStatus) (c chart) {
	var tallest int64
	for _, step := range s.Steps {
		tallest = max(tallest, step.FirstTry+step.Saved+step.Failed)
		c.Total = observe.Step{FirstTry: c.Total.FirstTry + step.FirstTry, Saved: c.Total.Saved + step.Saved, Failed: c.Total.Failed + step.Failed}
	}
	c.Peak = float64(tallest) / observe.StepLength.Seconds()
	for i, step := range s.Steps {
		top := float64(chartHeight)
		stack := func(class string, n int64) {
			const least = 2 // One failure among thousands must still show.
			if n > 0 {
				height := max(least, float64(n)/float64(tallest)*(chartHeight-2*least))
				top -= height
				c.Bars = append(c.Bars, chartBar{class, 10*i + 1, top, height})
			}
		}
		stack("first", step.FirstTry)
		stack("saved", step.Saved)
		stack("failed", step.Failed)
	}
	return c
}
