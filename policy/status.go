package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// StatusRange is the HTTP status codes from Low to High, both included.
type StatusRange struct{ Low, High int }

// ParseStatus reads codes (503), ranges (500-504) and classes (5xx).
// The word "none" gives a list that is empty but not nil.
func ParseStatus(words ...string) ([]StatusRange, error) {
	return parseList(words, func(word string) (StatusRange, error) {
		low, high, isRange := strings.Cut(word, "-")
		if class, isClass := strings.CutSuffix(strings.ToLower(word), "xx"); isClass {
			low, high = class+"00", class+"99"
		} else if !isRange {
			high = low
		}
		// A word that is not a number reads as 0, which is out of range.
		var r StatusRange
		r.Low, _ = strconv.Atoi(low)
		r.High, _ = strconv.Atoi(high)
		if !r.valid() {
			return r, fmt.Errorf("%q is not a status; %s", word, wantStatus)
		}
		return r, nil
	})
}

const wantStatus = "want codes from 200 to 599, ranges (500-504), classes (5xx), or none alone"

func (r StatusRange) valid() bool { return 200 <= r.Low && r.Low <= r.High && r.High <= 599 }

// HasStatus reports whether one of the ranges holds a status.
func HasStatus(ranges []StatusRange, status int) bool {
	return slices.ContainsFunc(ranges, func(r StatusRange) bool { return r.Low <= status && status <= r.High })
}
