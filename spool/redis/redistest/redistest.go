// Package redistest runs real Redis servers for a test: alone, under Sentinel
// or as a cluster. SLUICE_TEST_REDIS names the program, if not redis-server.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool/spooltest"
)

// Server is a redis-server on loopback that ends with its test.
type Server struct {
	t       testing.TB
	program string
	dir     string
	port    string
	busPort string
	frozen  bool
	args    []string
	process *os.Process
	exited  chan struct{}
}

var syncing = []string{"--save", "", "--appendonly", "yes", "--appendfsync", "always"}

// Start runs a server that syncs every write, and returns once it serves.
// The args, such as "--maxmemory", "8mb", override its settings. It skips the
// test as [spooltest.Need] does.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, slices.Concat(syncing, args))
}

func start(t testing.TB, args []string) *Server {
	t.Helper()
	s := &Server{t: t, program: spooltest.Need(t, cmp.Or(os.Getenv("SLUICE_TEST_REDIS"), "redis-server")), dir: t.TempDir(), args: args}
	t.Cleanup(s.Kill)
	s.port, s.busPort = FreePort(t), FreePort(t)
	if !s.launch() {
		t.Fatalf("redis-server did not start:\n%s", s.output())
	}
	return s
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
		s.process, s.frozen = nil, false
	}
}

// Freeze stops the server with SIGSTOP.
func (s *Server) Freeze() {
	s.frozen = true
	spooltest.Must(s.t, s.process.Signal(syscall.SIGSTOP))
}

// Thaw lets a frozen server go on.
func (s *Server) Thaw() {
	s.frozen = false
	spooltest.Must(s.t, s.process.Signal(syscall.SIGCONT))
}

func (s *Server) client() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: s.Addr(), Protocol: 2, DisableIdentity: true, MaxRetries: -1, ReadTimeout: time.Minute})
}

// Do runs one command as an operator would.
func (s *Server) Do(args ...any) *redis.Cmd {
	client := s.client()
	defer client.Close()
	return client.Do(context.Background(), args...)
}

// Must is Do that fails the test on an error, and returns the reply as text.
func (s *Server) Must(args ...any) string {
	s.t.Helper()
	reply, err := s.Do(args...).Result()
	if err != nil {
		s.t.Fatalf("%v: %v", args, err)
	}
	return fmt.Sprint(reply)
}

// count is how often the reply to a command holds text, or 0 if there is no reply.
func (s *Server) count(text string, args ...any) int {
	if s.process == nil || s.frozen {
		return 0
	}
	return strings.Count(fmt.Sprint(s.Do(args...).Val()), text)
}

func (s *Server) says(text string, args ...any) bool { return s.count(text, args...) > 0 }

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
	cmd := exec.Command(s.program, slices.Concat(s.args, []string{"--bind", "127.0.0.1", "--port", s.port, "--cluster-port", s.busPort, "--dir", s.dir})...)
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

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback[:]})
	spooltest.Must(t, err)
	return listener
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }
