package ingress

import (
	"cmp"
	"math"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// limitStall has the kernel end the connections of a listener that take nothing
// for so long. Unlike a deadline, that costs a write nothing, and spares a slow reader.
func limitStall(socket syscall.RawConn, limit time.Duration) error {
	var refused error
	err := socket.Control(func(fd uintptr) {
		refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(limit.Milliseconds(), math.MaxInt32)))
	})
	return cmp.Or(err, refused)
}
