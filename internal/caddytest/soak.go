package caddytest

import (
	"flag"
	"time"
)

var soak = flag.Duration("soak", 0, "run the chaos and crash tests for this long in all, in place of a fixed amount of work")

// soakTests is how many tests make soak runs. They run one after another: side by side, with the race detector,
// they slow a small machine down so much that most attempts time out and a restart takes seconds.
const soakTests = 6

// SoakEnd is when a test that starts now has had its share of a soak. Without one, it is now.
func SoakEnd() time.Time { return time.Now().Add(*soak / soakTests) }
