package broker

import "syscall"

// memoryFolder returns Linux's folder in memory if it has room for several
// brokers, which in a container it often has not. Otherwise it returns "".
func memoryFolder() string {
	const folder, room = "/dev/shm", 8 << 30
	var disk syscall.Statfs_t
	if err := syscall.Statfs(folder, &disk); err != nil || disk.Bavail*uint64(disk.Bsize) < room {
		return ""
	}
	return folder
}
