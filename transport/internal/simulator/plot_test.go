package simulator_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "draw the plot in the docs again")

const (
	plotPath                         = "../../../docs/cooldown.svg"
	plotSeconds, plotRate, plotLimit = 25, 70, 100

	// In pixels. A request is one pixel high.
	plotColumn, plotMargin, plotPanel, plotAxis = 15, 40, 430, 290
	blue, red                                   = "#1f77b4", "#e8896f"
)

func TestThePlotInTheDocsIsCurrent(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("other processors round floating point differently, which changes a seed's result")
	}
	s := scenario{traffic: []phase{{1, 3}, {2, 5}, {1, plotSeconds - 8}}, upstream: func(w world) model {
		return limited(w.slidingWindow(float64(plotLimit)/plotRate, second), inSeconds, w.healthy())
	}}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
`, 2*plotPanel, plotAxis+60)
	drawPanel(&svg, plotMargin, "The defaults", simulate(t, s, "", plotRate, 0))
	drawPanel(&svg, plotPanel+plotMargin, "With cooldown", simulate(t, s, "cooldown", plotRate, 0))
	fmt.Fprintf(&svg, `<text x="%d" y="%d">In each second: <tspan fill="%s">■</tspan> attempts accepted, <tspan fill="%s">■</tspan> attempts rejected, — requests from clients, - - the limit</text>
</svg>
`, plotMargin, plotAxis+45, blue, red)

	if *update {
		require.NoError(t, os.WriteFile(plotPath, []byte(svg.String()), 0o600))
	}
	drawn, err := os.ReadFile(plotPath)
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(svg.String()), strings.Fields(string(drawn)), "run this test with -update")
}

func drawPanel(svg *strings.Builder, left int, title string, r result) {
	arrived, accepted, rejected := map[int]int{}, map[int]int{}, map[int]int{}
	for _, t := range r.trips {
		arrived[int(t.sent/second)]++
	}
	for _, a := range r.answers {
		if a.status == http.StatusOK {
			accepted[int(a.at/second)]++
		} else {
			rejected[int(a.at/second)]++
		}
	}
	fmt.Fprintf(svg, `<text x="%d" y="20" font-weight="bold">%s: %.1f%% succeed, %.2f hits a request</text>`+"\n", left, title, r.success(), r.hits)
	var traffic strings.Builder
	for s := range plotSeconds {
		x := left + s*plotColumn
		fmt.Fprintf(svg, `<path d="M%d %dv-%d" stroke="%s" stroke-width="13"/><path d="M%[1]d %[5]dv-%d" stroke="%s" stroke-width="13"/>`+"\n",
			x+plotColumn/2, plotAxis, accepted[s], blue, plotAxis-accepted[s], rejected[s], red)
		fmt.Fprintf(&traffic, "V%dh%d", plotAxis-arrived[s], plotColumn)
		if s%5 == 0 {
			fmt.Fprintf(svg, `<text x="%d" y="%d">%d s</text>`+"\n", x, plotAxis+16, s)
		}
	}
	for _, n := range []int{0, plotLimit, 2 * plotLimit} {
		fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end">%d</text>`+"\n", left-5, plotAxis-n+4, n)
	}
	fmt.Fprintf(svg, `<path d="M%d %d%s" fill="none" stroke="black" stroke-width="1.5"/>`+"\n", left, plotAxis-arrived[0], traffic.String())
	fmt.Fprintf(svg, `<path d="M%d %dh%d" stroke="black" stroke-dasharray="4"/>`+"\n", left, plotAxis-plotLimit, plotSeconds*plotColumn)
}
