package option

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"
)

// Fault is a mistake in one option.
type Fault struct {
	Option string // with the blocks around it: "policy slow: max_attempts"
	Err    error
}

func (f *Fault) Error() string { return f.Option + ": " + f.Err.Error() }

// Checker reads values, and gathers what is wrong with them. It gives 0 for one that is not set,
// and a negative amount for one that is set to zero.
type Checker struct{ Faults []*Fault }

// Note adds a mistake, unless err is nil.
func (check *Checker) Note(option string, err error) {
	if err != nil {
		check.Faults = append(check.Faults, &Fault{option, err})
	}
}

// Refuse notes a value that is not accepted, with what would be.
func (check *Checker) Refuse(option, text, want string) {
	check.Note(option, fmt.Errorf("%q is not accepted; want %s", text, want))
}

// Err joins a [*Fault] for each mistake.
func (check *Checker) Err() error {
	var all []error
	for _, fault := range check.Faults {
		all = append(all, fault)
	}
	return errors.Join(all...)
}

// Zero says whether an option may be set to zero.
type Zero bool

// The values of Zero.
const (
	AboveZero Zero = false
	OrZero    Zero = true
)

func amount[T ~int64 | ~float64](check *Checker, option, text string, z Zero, want string, parse func(string) (T, error)) T {
	if text == "" {
		return 0
	}
	n, err := parse(text)
	if z == AboveZero {
		want += ", above zero"
	}
	switch {
	case err == nil && n > 0:
		return n
	case err == nil && n == 0 && z == OrZero:
		return -1
	}
	check.Refuse(option, text, want)
	return 0
}

// Duration reads a time.
func (check *Checker) Duration(option, text string, z Zero) time.Duration {
	return amount(check, option, text, z, "a duration with a unit, such as 100ms or 30s", ParseDuration)
}

// ParseDuration reads a time as Caddy does, in any letter case.
func ParseDuration(text string) (time.Duration, error) {
	return caddy.ParseDuration(strings.ToLower(text))
}

// Size reads a number of bytes.
func (check *Checker) Size(option, text string, z Zero) int64 {
	return amount(check, option, text, z, "a size, such as 64KiB or 2GiB", func(text string) (int64, error) {
		n, err := humanize.ParseBytes(text)
		return int64(min(n, math.MaxInt64)), err
	})
}

// Number reads a plain number.
func (check *Checker) Number(option, text string, z Zero) float64 {
	return amount(check, option, text, z, "a number up to 1e9", func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if n > 1e9 {
			return 0, strconv.ErrRange
		}
		return n, err
	})
}

// Enabled reads a switch that is off unless it is set.
func (check *Checker) Enabled(option, state string) bool {
	if state != "" && !strings.EqualFold(state, "on") && !IsOff(state) {
		check.Refuse(option, state, "on or off")
	}
	return strings.EqualFold(state, "on")
}

// UnlessOff lets users spell out the default of an option that is absent by default.
func UnlessOff[T ~string](text T) T {
	if IsOff(text) || strings.EqualFold(string(text), "none") {
		return ""
	}
	return text
}

// IsOff reports the word off.
func IsOff[T ~string](text T) bool { return strings.EqualFold(string(text), "off") }
