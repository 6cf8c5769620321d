package store

import "golang.org/x/sys/unix"

// diskSpace returns the bytes that an ordinary user can still write to a folder's disk, and that disk's size.
func diskSpace(folder string) (free, total int64, err error) {
	var s unix.Statfs_t
	err = unix.Statfs(folder, &s)
	return s.F_bavail * int64(s.F_bsize), int64(s.F_blocks) * int64(s.F_bsize), err
}
