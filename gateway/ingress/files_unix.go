//go:build unix

package ingress

import "syscall"

// openFileLimit is how many files and sockets the process may have open.
func openFileLimit() int64 {
	var files syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // it fails only for an unknown resource
	return int64(min(files.Cur, 1<<30))
}
