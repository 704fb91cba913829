//go:build !linux

package ingress

import (
	"syscall"
	"time"
)

// limitStall needs TCP_USER_TIMEOUT, which only Linux has.
func limitStall(syscall.RawConn, time.Duration) error { return nil }
