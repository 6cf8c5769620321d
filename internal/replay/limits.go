package replay

import (
	"cmp"
	"errors"
	"fmt"
	"os"
)

// Limits are those of a [Store], in bytes. Each size is 0 for its default, and negative for none at all.
type Limits struct {
	MaxSize, Memory, TotalMemory, TotalDisk int64
	Dir                                     string
}

// WithDefaults returns the limits in force.
func (l Limits) WithDefaults() Limits {
	size := func(value, otherwise int64) int64 { return max(0, cmp.Or(value, otherwise)) }
	return Limits{size(l.MaxSize, 64<<20), size(l.Memory, 1<<20), size(l.TotalMemory, 128<<20), size(l.TotalDisk, 2<<30), l.Dir}
}

// NewStore takes the limits in force. buffered is told of changes in the bytes that bodies take up, and failed
// why one could not be kept on disk. Either may be nil.
func NewStore(l Limits, buffered func(memory, disk int64), failed func(error)) *Store {
	s := &Store{MaxSize: l.MaxSize, MemoryEach: l.Memory, Dir: l.Dir, Failed: failed, Memory: Quota{Limit: l.TotalMemory}, Disk: Quota{Limit: l.TotalDisk}}
	if buffered != nil {
		s.Memory.Changed = func(delta int64) { buffered(delta, 0) }
		s.Disk.Changed = func(delta int64) { buffered(0, delta) }
	}
	return s
}

// CheckDir reports why no body could spill to dir. An unusable default, which is "", only means that nothing spills.
func CheckDir(dir string) error {
	if dir == "" {
		return nil
	}
	file, err := os.CreateTemp(dir, "caddy-retry-*")
	if err != nil {
		return fmt.Errorf("replay: dir: want a folder in which files can be made: %s: %w", dir, errors.Unwrap(err)) // That leaves out the file's random name.
	}
	_ = file.Close()
	return os.Remove(file.Name())
}
