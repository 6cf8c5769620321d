//go:build linux || darwin || freebsd

package store

import "golang.org/x/sys/unix"

// diskSpace returns the bytes that an ordinary user can still write to a folder's disk, and that disk's size.
func diskSpace(folder string) (free, total int64, err error) {
	var s unix.Statfs_t
	err = unix.Statfs(folder, &s)
	return int64(s.Bavail) * int64(s.Bsize), int64(s.Blocks) * int64(s.Bsize), err //nolint:unconvert // the types differ between systems
}
