package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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
	folder, mqtt, http string
	lastPort           int
	processes          []process
}

type process struct {
	id     int
	exited chan struct{}
}

// start returns a broker to stop even with an error.
func (c contender) start(ctx context.Context) (b *broker, err error) {
	// Below the ports that the system hands to outgoing connections.
	b = &broker{contender: c, lastPort: 10_000 + rand.IntN(20_000)}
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
func (b *broker) run(ctx context.Context, address string, env []string, program string, args ...string) error {
	log, err := os.Create(filepath.Join(b.folder, filepath.Base(program)+".out"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(environment(), env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	p := process{cmd.Process.Pid, make(chan struct{})}
	b.processes = append(b.processes, p)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	go func() {
		_ = cmd.Wait() // It ends by a signal.
		cancel()
		close(p.exited)
	}()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			return conn.Close()
		}
	}
	output, _ := os.ReadFile(log.Name())
	return fmt.Errorf("%s did not come to listen on %s:\n%s", program, address, output)
}

func (b *broker) stop() {
	for _, p := range slices.Backward(b.processes) {
		_ = syscall.Kill(-p.id, syscall.SIGKILL) // It may have exited already.
		<-p.exited
	}
	if err := os.RemoveAll(b.folder); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMemory is the most bytes that the broker, without its Redis, has had
// resident. It is 0 where the system does not say.
func (b *broker) peakMemory() int64 {
	return peakOfTree(strconv.Itoa(b.processes[len(b.processes)-1].id))
}

func peakOfTree(id string) (bytes int64) {
	status, _ := os.ReadFile("/proc/" + id + "/status")
	if found := peakLine.FindSubmatch(status); found != nil {
		kibibytes, _ := strconv.ParseInt(string(found[1]), 10, 64)
		bytes = kibibytes << 10
	}
	children, _ := os.ReadFile("/proc/" + id + "/task/" + id + "/children")
	for child := range strings.FieldsSeq(string(children)) {
		bytes += peakOfTree(child)
	}
	return bytes
}
