package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool/spooltest"
)

// ballast is a queue in the first shard. It holds more than sockets do, so a backup that is not read waits there.
var ballast = func() string {
	for i := 0; ; i++ {
		if name := "ballast" + strconv.Itoa(i); shard.Of(name) == 0 {
			return name
		}
	}
}()

const ballastCount = 16

func addBallast(a api) {
	a.t.Helper()
	a.putQueue(ballast, "")
	for range ballastCount {
		a.fill(ballast, "t", strings.Repeat("x", 1<<20))
	}
}

// running is a command that has started.
type running struct {
	t      *testing.T
	cmd    *exec.Cmd
	stderr *output
}

// wait requires an exit code, and returns what the command remarked.
func (r running) wait(code int) string {
	r.t.Helper()
	if err := r.cmd.Wait(); r.cmd.ProcessState.ExitCode() != code {
		r.t.Fatalf("sluice %q: %v, want exit code %d\n%s", r.cmd.Args[1:], err, code, r.stderr)
	}
	return r.stderr.String()
}

// slowBackup is sluice backup to a file, behind a proxy that holds the answer back.
type slowBackup struct {
	running
	file   string
	resume chan struct{}
}

// startSlowBackup returns once the broker has begun to answer.
func startSlowBackup(b *broker) *slowBackup {
	b.t.Helper()
	begun, slow := make(chan struct{}), &slowBackup{file: filepath.Join(b.t.TempDir(), "slow.sluice"), resume: make(chan struct{})}
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: b.http}) },
		ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(r *http.Response) error {
			if r.Request.URL.Path == "/v1/backup" {
				close(begun)
				select {
				case <-slow.resume:
				case <-b.t.Context().Done():
				}
			}
			return nil
		},
	})
	b.t.Cleanup(proxy.Close)
	cmd, _, stderr := cli{b: b}.command("backup", slow.file, "--server", proxy.URL)
	spooltest.Must(b.t, cmd.Start())
	slow.running = running{b.t, cmd, stderr}
	await(b.t, "the backup to begin", begun)
	return slow
}

func (s *slowBackup) finish(code int) string {
	s.t.Helper()
	close(s.resume)
	return s.wait(code)
}

func (s *slowBackup) expectNoFile() {
	s.t.Helper()
	if left, err := os.ReadDir(filepath.Dir(s.file)); err != nil || len(left) > 0 {
		s.t.Errorf("a backup that failed left %v, %v", left, err)
	}
}

// slowRestore is sluice restore from a pipe.
type slowRestore struct {
	running
	stdin io.WriteCloser
}

// startSlowRestore returns once the pipe has taken start.
func startSlowRestore(c cli, start string) slowRestore {
	t := c.b.t
	t.Helper()
	cmd, _, stderr := c.command("restore", "-")
	cmd.Stdin = nil
	stdin, err := cmd.StdinPipe()
	spooltest.Must(t, err)
	spooltest.Must(t, cmd.Start())
	_, err = io.WriteString(stdin, start)
	spooltest.Must(t, err)
	return slowRestore{running{t, cmd, stderr}, stdin}
}

func (s slowRestore) finish(rest string, code int) string {
	s.t.Helper()
	_, _ = io.WriteString(s.stdin, rest) // The command may have given up.
	s.stdin.Close()
	return s.wait(code)
}

func (b *broker) expectNoKeys(pattern string) {
	b.t.Helper()
	eventually(b.t, "Redis to lose its keys "+pattern, func() bool {
		keys, err := b.redis.Do("KEYS", pattern).Slice()
		return err == nil && len(keys) == 0
	})
}

// It kills the one process that serves the backup.
func TestABackupCutShortLeavesNothing(t *testing.T) {
	bothSpools(t, func(t *testing.T, b *broker) {
		c := cli{b: b}
		addBallast(b.api())
		slow := startSlowBackup(b)
		spooltest.Must(t, slow.cmd.Process.Signal(os.Interrupt))
		slow.wait(1)
		slow.expectNoFile()
		close(slow.resume)
		b.awaitLog("a backup was not completed")

		slow = startSlowBackup(b)
		b.stop()
		c.expect(slow.finish(3), "no whole backup came")
		slow.expectNoFile()

		b.start()
		b.api().putQueue("gone", "")
		b.api().fill("gone", "t", "kept for the backup")
		slow = startSlowBackup(b)
		b.api().ok("DELETE", "/v1/queues/gone?force=true", "")
		b.restart()
		c.expect(slow.finish(3), "no whole backup came")
		slow.expectNoFile()
		if b.redis != nil {
			for _, pattern := range []string{"*#snapshot", "*#was", "*#undo"} {
				b.expectNoKeys(pattern)
			}
		}
		c.ok("backup", slow.file)
		b.api().awaitDepth(ballast, ballastCount)
	})
}

func TestAKillDuringARestoreLeavesAllOrNothing(t *testing.T) {
	t.Parallel()
	source := startBroker(t, embeddedSpool)
	addBallast(source.api())
	source.stock()
	file := cli{b: source, env: rootEnv}.ok("backup", "-")
	most := len(file) - 1<<20
	for name, start := range map[string]func(t *testing.T) []*broker{
		"embedded":  func(t *testing.T) []*broker { return []*broker{startBroker(t, embeddedSpool)} },
		"redis":     func(t *testing.T) []*broker { return startNodes(t, 1) },
		"two nodes": func(t *testing.T) []*broker { return startNodes(t, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := start(t)
			b, survivor := nodes[0], nodes[len(nodes)-1]
			c := cli{b: b}
			crash := func() {
				if b.kill(); b == survivor {
					b.start()
				}
			}
			slow := startSlowRestore(c, file[:most])
			b.awaitLog("receiving a backup")
			crash()
			c.expect(slow.finish("", 3), "all of the backup or none")
			survivor.awaitLog("a restore was cut short, and has changed nothing")
			if queues := survivor.api().ok("GET", "/v1/queues", "").get("queues.#").Int(); queues != 0 {
				t.Fatalf("half of a restore left %d queues", queues)
			}
			if b.redis != nil {
				b.expectNoKeys("*restore-frames")
			}

			if b != survivor {
				b.start()
			}
			slow = startSlowRestore(c, file)
			slow.stdin.Close()
			eventually(t, "the backup to be placed", func() bool { return strings.Contains(b.log()+survivor.log(), "putting a backup in place") })
			crash()
			_ = slow.cmd.Wait() // The answer may have come first.
			eventually(t, "the restored users", func() bool { return survivor.api().do("GET", "/v1/queues", "").status == 401 })
			survivor.as("root", "secret").awaitDepth(ballast, ballastCount)
			cli{b: survivor, env: rootEnv}.fed(file).fails(6, "never overwrites", "restore", "-")
			survivor.expectStock()
		})
	}
}
