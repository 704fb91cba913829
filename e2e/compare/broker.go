package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const loopback = "127.0.0.1"

// broker is a contender that is running, in a folder of its own.
type broker struct {
	contender
	folder, mqtt string
	lastPort     int
	processes    []*process

	// The rest is Sluice's.
	setup     setup
	nodes     []*node
	redis     *process
	trust     *tls.Config
	collector *httptest.Server
	// runs counts the ids that runID has tried.
	runs int
}

type process struct {
	id     int
	log    string
	exited chan struct{}
}

// start returns a broker to stop even with an error.
func (c contender) start(ctx context.Context, s setup) (b *broker, err error) {
	// Below the ports that the system hands to outgoing connections.
	b = &broker{contender: c, setup: s, lastPort: 10_000 + rand.IntN(20_000)}
	if b.folder, err = os.MkdirTemp("", "sluice-compare-"); err != nil {
		return b, err
	}
	b.mqtt = b.address()
	return b, c.launch(ctx, b, c.program)
}

// address returns one that is free.
func (b *broker) address() string {
	for {
		b.lastPort++
		address := net.JoinHostPort(loopback, strconv.Itoa(b.lastPort))
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
}

func port(address string) string { return strings.TrimPrefix(address, loopback+":") }

func (b *broker) write(name string, lines ...string) (path string, err error) {
	path = filepath.Join(b.folder, name)
	return path, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

// run starts a program in a process group of its own, and waits until it listens on address.
func (b *broker) run(ctx context.Context, address string, env []string, program string, args ...string) (*process, error) {
	log, err := os.CreateTemp(b.folder, "*.out")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(environment(), env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd.Process.Pid, log.Name(), make(chan struct{})}
	b.processes = append(b.processes, p)
	go func() {
		_ = cmd.Wait() // It ends by a signal.
		close(p.exited)
	}()
	err = await(ctx, program, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil || p.ended()
	})
	if err != nil || p.ended() {
		return nil, fmt.Errorf("%s did not come to listen on %s:\n%s", program, address, p.output())
	}
	return p, nil
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// terminate asks the process to stop, and waits until it has.
func (p *process) terminate(ctx context.Context) error {
	if err := syscall.Kill(p.id, syscall.SIGTERM); err != nil {
		return err
	}
	return await(ctx, "a process to stop", p.ended)
}

func (b *broker) stop() {
	for _, p := range slices.Backward(b.processes) {
		if !p.ended() {
			_ = syscall.Kill(-p.id, syscall.SIGKILL) // It may exit meanwhile.
		}
		<-p.exited
	}
	if b.collector != nil {
		b.collector.Close()
	}
	if err := os.RemoveAll(b.folder); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

// environment leaves out the caller's own settings for Sluice.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLUICE_") || strings.HasPrefix(v, "OTEL_") })
}

const patience = 2 * time.Minute

func await(ctx context.Context, what string, done func() bool) error {
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil || time.Since(start) > patience {
			return fmt.Errorf("gave up waiting for %s", what)
		}
	}
	return nil
}
