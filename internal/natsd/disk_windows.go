package natsd

import "golang.org/x/sys/windows"

// DiskSpace returns the free and the total bytes of the disk that holds a folder.
func DiskSpace(folder string) (free, total int64, err error) {
	path, err := windows.UTF16PtrFromString(folder)
	if err != nil {
		return 0, 0, err
	}
	var available, all uint64
	err = windows.GetDiskFreeSpaceEx(path, &available, &all, nil)
	return int64(available), int64(all), err
}
