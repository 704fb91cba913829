package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/spool/redis/redistest"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = time.Minute

var binaryFolder string

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them run at once than there are cores.
	err := flag.Set("test.parallel", "6")
	if err == nil {
		binaryFolder, err = os.MkdirTemp("", "sluice-e2e-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binaryFolder)
	m.Run()
}

// The race detector makes a process about ten times as costly. So it watches brokers, unless
// they are marked unwatched, and not client commands, of which there are thousands.
var (
	buildPlain   = sync.OnceValues(func() (string, error) { return build("plain", "CGO_ENABLED=0", "-trimpath") })
	buildWatched = sync.OnceValues(func() (string, error) {
		if info, _ := debug.ReadBuildInfo(); !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			return buildPlain()
		}
		return build("watched", "CGO_ENABLED=1", "-race")
	})
)

func build(folder, env, flag string) (string, error) {
	path := filepath.Join(binaryFolder, folder, "sluice")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", flag, "-o", path, "../cmd/sluice")
	cmd.Env = append(os.Environ(), env)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building sluice: %w\n%s", err, output)
	}
	return path, nil
}

func built(t testing.TB, build func() (string, error)) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// binary returns the path of sluice as make build makes it.
func binary(t testing.TB) string {
	t.Helper()
	return built(t, buildPlain)
}

// sluice prepares a run of the binary that none of the caller's own SLUICE_ variables reach.
func sluice(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(binary(t), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLUICE_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// spoolKind says what a broker runs on.
type spoolKind string

const (
	embeddedSpool spoolKind = "embedded"
	redisSpool    spoolKind = "redis"
	// threeNodes is three processes on one Redis, behind a load balancer.
	threeNodes spoolKind = "nodes"
)

// everyKind runs a test on each spool and on three nodes, in parallel with each other and with other tests.
func everyKind(t *testing.T, test func(t *testing.T, kind spoolKind)) {
	t.Helper()
	onKinds(t, test, embeddedSpool, redisSpool, threeNodes)
}

// everyBroker is everyKind with a broker of its own started for each run. The args are flags of serve.
func everyBroker(t *testing.T, test func(t *testing.T, b *broker), args ...string) {
	t.Helper()
	everyKind(t, func(t *testing.T, kind spoolKind) { test(t, startBroker(t, kind, args...)) })
}

// eachSpool is everyKind for a test that is about one process, and says why.
func eachSpool(t *testing.T, test func(t *testing.T, kind spoolKind)) {
	t.Helper()
	onKinds(t, test, embeddedSpool, redisSpool)
}

// bothSpools is everyBroker for such a test.
func bothSpools(t *testing.T, test func(t *testing.T, b *broker), args ...string) {
	t.Helper()
	eachSpool(t, func(t *testing.T, kind spoolKind) { test(t, startBroker(t, kind, args...)) })
}

func onKinds(t *testing.T, test func(t *testing.T, kind spoolKind), kinds ...spoolKind) {
	t.Helper()
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// startBroker returns a broker that is ready, in open mode unless args say otherwise.
func startBroker(t *testing.T, kind spoolKind, args ...string) *broker {
	t.Helper()
	b := newBroker(t, kind, args...)
	b.start()
	return b
}

// startUnwatched is startBroker for a test whose work the race detector makes very costly, such as hashing an admin's password.
func startUnwatched(t *testing.T, kind spoolKind, args ...string) *broker {
	t.Helper()
	b := newBroker(t, kind, args...)
	b.unwatched = true
	b.start()
	return b
}

// A process that is held up for its --node-timeout answers 503, even alone, and other nodes evict it.
// So a broker is unhurried, unless its test waits for the timeout: then hasty, which is the default, or brisk.
var unhurried, brisk, hasty = []string{"--node-timeout", "30s"}, []string{"--node-timeout", "5s"}, []string{"--node-timeout", "2s"}

// newBroker makes a spool and a broker that is not started yet, so that its env can be set.
func newBroker(t *testing.T, kind spoolKind, args ...string) *broker {
	t.Helper()
	b := &broker{t: t, data: filepath.Join(t.TempDir(), "data")}
	b.args = []string{"--data", b.data}
	switch kind {
	case embeddedSpool:
	case redisSpool:
		b.redis = redistest.Start(t)
		b.args = []string{"--redis", b.redis.URL()}
		if !slices.Contains(args, "--node-timeout") {
			b.lapsing = []*redistest.Server{b.redis}
		}
	case threeNodes:
		b.makeTrio()
	}
	b.args = slices.Concat(b.args, unhurried, args)
	t.Cleanup(b.end)
	return b
}

// eventually waits until done reports true. what completes "gave up waiting for".
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// await returns the next value of a channel.
func await[T any](t testing.TB, what string, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// writeFile makes a file that lasts as long as the test, and returns its path.
func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rewriteFile(t, path, content)
	return path
}

func rewriteFile(t testing.TB, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}
