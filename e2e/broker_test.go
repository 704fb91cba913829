package e2e

import (
	"cmp"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/spool/redis/redistest"
)

// broker is a sluice serve process on loopback, or a trio of them. When its test
// ends it must stop cleanly, and must have shown no data race or panic.
type broker struct {
	t *testing.T
	// args and env, as NAME=VALUE, apply from the next start.
	args, env []string
	// unwatched runs it without the race detector, where other tests cover the same code with it.
	unwatched bool
	// data is the embedded spool's folder; redis is nil on that spool, and for a trio.
	data  string
	redis *redistest.Server
	// The addresses, as HOST:PORT, stay the same through restarts. The last
	// four are set for a broker given, say, "--mqtts", "127.0.0.1:0".
	mqtt, http, mqtts, mqttWS, mqttWSS, https string
	// trio is nil for one process. Otherwise only mqtt and http are set, and lead to each node in turn.
	trio *trio
	// lapsing are the Redis servers on which a kill ends every lease, to spare a long --node-timeout.
	lapsing []*redistest.Server

	cmd    *exec.Cmd
	exited chan struct{}
	output output
}

// output gathers what a process writes.
type output struct {
	mu   sync.Mutex
	text strings.Builder
	// merged, unless nil, gets each line too, once it is whole. It has had the first copied bytes.
	merged *output
	copied int
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(p)
	if o.merged == nil {
		return len(p), nil
	}
	rest := o.text.String()[o.copied:]
	lines := rest[:strings.LastIndexByte(rest, '\n')+1]
	o.copied += len(lines)
	_, err := o.merged.Write([]byte(lines))
	return len(p), err
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// freeAddress returns one that is the test's alone, also while its broker restarts.
func freeAddress(t testing.TB) string {
	t.Helper()
	return "127.0.0.1:" + redistest.FreePort(t)
}

var readyLine = regexp.MustCompile(`Sluice is ready.*\n`)

// start runs the broker, on the same spool and ports as before, and waits until it is ready.
func (b *broker) start() {
	b.t.Helper()
	if b.trio != nil {
		b.startTrio()
		return
	}
	b.requireReady(b.launch())
}

func (b *broker) requireReady(logged int) {
	b.t.Helper()
	if output, ready := b.awaitStart(logged); !ready {
		b.t.Fatalf("sluice did not start:\n%s", output)
	}
}

// startFails runs a broker that must refuse to start, and returns what it wrote.
func (b *broker) startFails() string {
	b.t.Helper()
	output, ready := b.awaitStart(b.launch())
	if ready || b.wait() <= 0 {
		b.t.Fatalf("sluice should have exited with an error:\n%s", output)
	}
	return output
}

func (b *broker) listeners() map[string]*string {
	return map[string]*string{"mqtt": &b.mqtt, "http": &b.http, "mqtts": &b.mqtts, "mqtt-ws": &b.mqttWS, "mqtt-wss": &b.mqttWSS, "https": &b.https}
}

// launch starts the process, and returns the length of the log before it.
func (b *broker) launch() (logged int) {
	b.t.Helper()
	if b.mqtt == "" {
		b.mqtt, b.http = freeAddress(b.t), freeAddress(b.t)
	}
	listeners := b.listeners()
	args := slices.Concat([]string{"serve", "--mqtt", b.mqtt, "--http", b.http}, b.args)
	for i := 1; i < len(args); i++ {
		if address := listeners[strings.TrimPrefix(args[i-1], "--")]; address != nil && *address != "" && args[i] == "127.0.0.1:0" && b.log() != "" {
			args[i] = *address
		}
	}
	cmd, exited, logged := sluice(b.t, args...), make(chan struct{}), len(b.log())
	if !b.unwatched {
		cmd.Path = built(b.t, buildWatched)
	}
	cmd.Env = append(cmd.Env, b.env...)
	cmd.Stdout, cmd.Stderr = &b.output, &b.output
	if err := cmd.Start(); err != nil {
		b.t.Fatal(err)
	}
	b.cmd, b.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // wait reads the outcome.
		close(exited)
	}()
	return logged
}

func (b *broker) awaitStart(logged int) (output string, ready bool) {
	b.t.Helper()
	var line string
	eventually(b.t, "sluice to start", func() bool {
		ended := !b.running()
		output = b.log()[logged:]
		line = readyLine.FindString(output)
		return line != "" || ended
	})
	for name, address := range b.listeners() {
		if found := regexp.MustCompile(`[ "]` + name + `(?:=|":")([^ "\n]+)`).FindStringSubmatch(line); found != nil {
			*address = found[1]
		}
	}
	return output, line != ""
}

func (b *broker) running() bool {
	select {
	case <-b.exited:
		return false
	default:
		return b.cmd != nil
	}
}

// processes returns the broker itself, or the nodes of a trio.
func (b *broker) processes() []*broker {
	if b.trio != nil {
		return b.trio.nodes
	}
	return []*broker{b}
}

// started returns the processes that have a run which nobody has waited for.
func (b *broker) started() []*broker {
	return slices.DeleteFunc(slices.Clone(b.processes()), func(p *broker) bool { return p.cmd == nil })
}

func (b *broker) signal(signal syscall.Signal) {
	b.t.Helper()
	for _, p := range b.started() {
		if err := p.cmd.Process.Signal(signal); err != nil {
			b.t.Errorf("sending sluice the signal %q: %v", signal, err)
		}
	}
}

// wait returns the first exit code that is not 0. It is -1 after a kill.
func (b *broker) wait() (code int) {
	b.t.Helper()
	for _, p := range b.started() {
		code = cmp.Or(code, p.waitForProcess())
	}
	return code
}

func (b *broker) waitForProcess() int {
	b.t.Helper()
	select {
	case <-b.exited:
	case <-time.After(patience):
		b.t.Error("sluice did not exit")
		b.signal(syscall.SIGQUIT) // which prints its goroutines
		<-b.exited
	}
	code := b.cmd.ProcessState.ExitCode()
	b.cmd = nil
	return code
}

// stop sends SIGTERM, and requires a clean exit.
func (b *broker) stop() {
	b.t.Helper()
	b.signal(syscall.SIGTERM)
	if code := b.wait(); code != 0 {
		b.t.Errorf("sluice exited with code %d after SIGTERM", code)
	}
}

// kill is kill -9.
func (b *broker) kill() {
	b.t.Helper()
	b.signal(syscall.SIGKILL)
	b.wait()
	for _, server := range b.lapsing {
		lapse(b.t, server)
	}
}

// restart is kill -9, if the broker is running, and then start.
func (b *broker) restart() {
	b.t.Helper()
	b.kill()
	b.start()
}

// log returns what the broker has written, in all of its runs.
func (b *broker) log() string { return b.output.String() }

// awaitLog waits until the log holds text.
func (b *broker) awaitLog(text string) {
	b.t.Helper()
	eventually(b.t, fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(b.log(), text) })
}

var crashReport = regexp.MustCompile(`WARNING: DATA RACE|(?m)^panic: |^fatal error: |http: panic serving`)

func (b *broker) end() {
	b.stop()
	log := b.log()
	if at := crashReport.FindStringIndex(log); at != nil {
		b.t.Errorf("sluice crashed or raced:\n%.12000s", log[at[0]:])
	} else if b.t.Failed() {
		b.t.Logf("the end of sluice's log:\n%s", log[max(0, len(log)-6000):])
	}
}
