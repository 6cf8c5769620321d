package streak

import "math/bits"

// Path stands for a URL's path. There are 64, so that any number of real ones take up no more room.
type Path uint8

// PathOf is the same in every process, which keeps behaviour repeatable.
func PathOf(path string) Path {
	hash := uint32(2166136261) // FNV-1a, since hash/fnv would allocate
	for i := range len(path) {
		hash = (hash ^ uint32(path[i])) * 16777619
	}
	return Path(hash * 2654435769 >> 26)
}

func (p Path) bit() uint64 { return 1 << p }

// Paths finds those that fail while others succeed.
type Paths struct {
	failing uint64 // since the latest success
	proven  uint64 // those that have ever succeeded
	strikes [64]uint8
}

func (p *Paths) strike(set uint64) {
	for ; set != 0; set &= set - 1 {
		path := bits.TrailingZeros64(set)
		p.strikes[path] = min(p.strikes[path], 100) + 1
	}
}

func (p *Paths) clear(path Path) {
	p.strikes[path] = 0
	p.proven |= path.bit()
}

// Strikes is how often, since its own last success, a path has failed and another has then succeeded.
func (p *Paths) Strikes(path Path) int { return int(p.strikes[path]) }

// Failing reports whether a path has failed since the latest success.
func (p *Paths) Failing(path Path) bool { return p.failing&path.bit() != 0 }

// OnlyAnUnprovenPath reports that all the failures since the latest success are of one path, which has never worked where others have.
func (p *Paths) OnlyAnUnprovenPath() bool {
	return bits.OnesCount64(p.failing) == 1 && p.proven != 0 && p.proven&p.failing == 0
}

// OnlyAnother reports that all the failures since the latest success are of one path, and that it is not this one.
func (p *Paths) OnlyAnother(path Path) bool {
	return bits.OnesCount64(p.failing) == 1 && !p.Failing(path)
}
