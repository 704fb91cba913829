package redistest

import (
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/spool/spooltest"
)

// The ports lie below those that the system hands out, so no connection takes one while its server restarts.
const firstPort, portCount = 20_000, 12_000

var (
	loopback   = [4]byte{127, 0, 0, 1}
	portsTried atomic.Int64
)

// FreePort returns a TCP port on loopback that no other caller, in any process, is given until the test ends.
func FreePort(t testing.TB) string {
	t.Helper()
	for range portCount {
		port := firstPort + int((int64(os.Getpid())*997+portsTried.Add(1))%portCount)
		// Holding the UDP port of that number is the claim.
		claim, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback[:], Port: port})
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if canBind(t, port) {
			return strconv.Itoa(port)
		}
	}
	t.Fatal("no port is free")
	return ""
}

func canBind(t testing.TB, port int) bool {
	t.Helper()
	// A child that was forked meanwhile would keep the port for a moment.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	spooltest.Must(t, err)
	defer func() { _ = syscall.Close(socket) }()
	return syscall.Bind(socket, &syscall.SockaddrInet4{Addr: loopback, Port: port}) == nil
}
