package store

import "golang.org/x/sys/windows"

// diskSpace returns the bytes that this user can still write to a folder's disk, and that disk's size.
func diskSpace(folder string) (free, total int64, err error) {
	var available, size uint64
	name, err := windows.UTF16PtrFromString(folder)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &available, &size, nil)
	}
	return int64(available), int64(size), err
}
