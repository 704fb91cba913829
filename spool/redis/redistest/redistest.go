// Package redistest runs a real redis-server for a test.
package redistest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/spool/spooltest"
)

// Server is a redis-server on loopback that ends with its test.
type Server struct {
	t       testing.TB
	program string
	dir     string
	port    string
	args    []string
	process *os.Process
	exited  chan struct{}
}

// Start runs a server that syncs every write, and returns once it serves.
// The args, such as "--maxmemory", "8mb", override its settings. It skips the
// test as [spooltest.Need] does.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, append([]string{"--save", "", "--appendonly", "yes", "--appendfsync", "always"}, args...))
}

// StartSentinel runs a Sentinel on a config file, which it rewrites.
func StartSentinel(t testing.TB, config string) *Server {
	t.Helper()
	return start(t, []string{config, "--sentinel"})
}

func start(t testing.TB, args []string) *Server {
	t.Helper()
	s := &Server{t: t, program: spooltest.Need(t, "redis-server"), dir: t.TempDir(), args: args}
	t.Cleanup(s.Kill)
	// Another process may take the port before Redis binds it.
	for range 3 {
		s.port = freePort(t)
		if s.launch() {
			return s
		}
	}
	t.Fatalf("redis-server did not start:\n%s", s.output())
	return nil
}

// Addr is the server's host and port.
func (s *Server) Addr() string { return "127.0.0.1:" + s.port }

// URL is the server's address as --redis takes it.
func (s *Server) URL() string { return "redis://" + s.Addr() }

// Kill ends the server with SIGKILL, if it is running, and waits for that.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill() // It may have exited already.
		<-s.exited
		s.process = nil
	}
}

// Restart kills the server if it is running and starts it on the same port and
// files. The args override its settings from now on.
func (s *Server) Restart(args ...string) {
	s.t.Helper()
	s.Kill()
	s.args = append(s.args, args...)
	if !s.launch() {
		s.t.Fatalf("redis-server did not start again:\n%s", s.output())
	}
}

var ready = regexp.MustCompile("Ready to accept connections|Sentinel ID is")

// launch reports whether the server came to accept connections.
func (s *Server) launch() bool {
	s.t.Helper()
	log, err := os.Create(s.logPath())
	if err != nil {
		s.t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command(s.program, slices.Concat(s.args, []string{"--bind", "127.0.0.1", "--port", s.port, "--dir", s.dir})...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // It ends by a signal.
		close(exited)
	}()
	deadline := time.After(time.Minute)
	for !ready.Match(s.output()) {
		select {
		case <-exited:
			return false
		case <-deadline:
			s.Kill()
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
	return true
}

func (s *Server) logPath() string { return filepath.Join(s.dir, "redis.log") }

func (s *Server) output() []byte {
	text, err := os.ReadFile(s.logPath())
	if err != nil {
		s.t.Fatal(err)
	}
	return text
}

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
