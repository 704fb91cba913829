package e2e

import (
	"encoding/json"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/spool/redis/redistest"
)

// expectRefusal requires that the broker exits with one line that has all of the phrases.
func expectRefusal(t *testing.T, b *broker, phrases ...string) {
	t.Helper()
	said := b.startFails()
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) || strings.Count(said, "\n") != 1 {
			t.Errorf("want one line with %q, got:\n%s", phrase, said)
		}
	}
}

func TestStartIsRefusedWithTheWayOut(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { taken.Close() })
	busy, file := taken.Addr().String(), writeFile(t, "file", "")
	for name, c := range map[string]struct{ args, phrases []string }{
		"MQTT port":      {[]string{"--mqtt", busy}, []string{busy, "in use", "--mqtt"}},
		"WebSocket port": {[]string{"--mqtt-ws", busy}, []string{busy, "in use", "--mqtt-ws"}},
		"HTTP port":      {[]string{"--http", busy}, []string{busy, "in use", "--http"}},
		"not a folder":   {[]string{"--data", filepath.Join(file, "data")}, []string{"cannot write", "--data"}},
		"no Redis":       {[]string{"--redis", "redis://:hunter2@" + freeAddress(t)}, []string{"cannot reach Redis", "--redis"}},
		"no user":        {[]string{"--mqtt", "0.0.0.0:0"}, []string{"--mqtt 0.0.0.0:0", "SLUICE_ADMIN_PASSWORD"}},
		"no file":        {[]string{"--config", file + ".yaml"}, []string{"config file", file + ".yaml"}},
		"no certificate": {[]string{"--https", "127.0.0.1:0", "--tls-cert", file, "--tls-key", file}, []string{"--tls-cert", "PEM"}},
		"bad value":      {[]string{"--durability", "sturdy"}, []string{"--durability", "strict"}},
		"bad queue": {
			[]string{"--config", writeFile(t, "sluice.yaml", "queues:\n  - name: a\n    partitions: 5000\n")},
			[]string{"sluice.yaml:3: ", "partitions", "1,000"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBroker(t, embeddedSpool, c.args...)
			if expectRefusal(t, b, c.phrases...); strings.Contains(b.log(), "hunter2") {
				t.Error("the message shows the password")
			}
		})
	}
	t.Run("unsafe Redis", func(t *testing.T) {
		t.Parallel()
		url := redistest.Start(t, "--appendonly", "no").URL()
		expectRefusal(t, newBroker(t, embeddedSpool, "--redis", url), "appendonly", "--durability")
		startBroker(t, embeddedSpool, "--redis", url, "--durability", "relaxed").api().ok("GET", "/readyz", "")
	})
}

func TestSecondBrokerOnAFolderIsRefused(t *testing.T) {
	t.Parallel()
	first := startBroker(t, embeddedSpool)
	expectRefusal(t, newBroker(t, embeddedSpool, first.args...), "another Sluice process", "--data")
	first.api().putQueue("unharmed", `{}`)
}

func TestAdminPasswordEndsOpenMode(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b := startUnwatched(t, kind)
		b.api().putQueue("open", `{}`)
		b.stop()
		b.env = []string{"SLUICE_ADMIN_PASSWORD=first"}
		b.start()
		b.stop()
		b.env = nil
		b.start()
		b.api().do("GET", "/v1/queues/open", "").expect(http.StatusUnauthorized)
		b.as("admin", "first").ok("GET", "/v1/queues/open", "")
	})
}

func TestReadyLineHasTheBoundAddresses(t *testing.T) {
	t.Parallel()
	b := newBroker(t, embeddedSpool, "--mqtt", "0", "--http", "localhost:0", "--pprof", "127.0.0.1:0")
	b.env = []string{"SLUICE_LOG_FORMAT=json"}
	b.start()
	var line struct{ Level, MQTT, HTTP, Pprof string }
	if err := json.Unmarshal([]byte(b.log()), &line); err != nil {
		t.Fatalf("the log is not one line of JSON: %v", err)
	}
	if _, err := paho5Kit.connect(&broker{t: t, mqtt: line.MQTT}, party{id: "a"}, nil); err != nil {
		t.Error(err)
	}
	api{t: t, base: "http://" + line.Pprof}.ok("GET", "/debug/pprof/heap", "")
	api{t: t, base: "http://" + line.HTTP}.do("GET", "/debug/pprof/heap", "").expect(http.StatusNotFound)
	if b.signal(syscall.SIGINT); b.wait() != 0 {
		t.Error("the exit after SIGINT was not clean")
	}
}

func TestVersionIsPrinted(t *testing.T) {
	t.Parallel()
	if said, err := sluice(t, "version").Output(); err != nil || !regexp.MustCompile(`^sluice \S+\n$`).Match(said) {
		t.Errorf("got %q, %v", said, err)
	}
	if said, err := sluice(t, "version", "--json").Output(); err != nil || !regexp.MustCompile(`^\{"version": "\S+"\}\n$`).Match(said) {
		t.Errorf("as JSON: got %q, %v", said, err)
	}
}

// reload sends SIGHUP, and returns what the broker logs about it.
func (b *broker) reload() (logged string) {
	b.t.Helper()
	before := len(b.log())
	b.signal(syscall.SIGHUP)
	eventually(b.t, "the reload", func() bool {
		logged = b.log()[before:]
		return strings.Count(logged, "reloaded") >= len(b.processes())
	})
	return logged
}

func TestConfigFileAtStartAndOnHangup(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		const ops = opsAlone + "  - {name: app, password: \"${APP}\"}\n"
		path := writeFile(t, "sluice.yaml", "max_message_size: 100\n"+ops+`  - {name: 17, password: 007}
queues:
  - {name: first, subscriptions: ["a/#"], quota: 2MB}
  - {name: dropped}
`)
		b := newBroker(t, kind)
		b.env = []string{"SLUICE_CONFIG=" + path, `APP=a", b: [c`}
		b.start()
		admin, app, meter := b.as("ops", "pw"), b.as("app", `a", b: [c`), b.as("17", "007")
		app.ok("GET", "/v1/queues", "")
		meter.ok("GET", "/v1/queues", "")
		admin.do("POST", "/v1/topics/a", strings.Repeat("x", 101)).expect(http.StatusRequestEntityTooLarge)
		admin.ok("POST", "/v1/topics/a", "kept")

		rewriteFile(t, path, ops+"queues:\n  - name: second\n  - name: first\n    owner: nobody\n")
		if logged := b.reload(); !strings.Contains(logged, "sluice.yaml:7: ") || !strings.Contains(logged, "nothing changed") {
			t.Errorf("a bad file gave: %s", logged)
		}
		meter.ok("GET", "/v1/queues", "")
		admin.do("GET", "/v1/queues/second", "").expect(http.StatusNotFound)

		rewriteFile(t, path, ops+"queues:\n  - name: second\n  - name: first\n    max-unacked: 5\n")
		if logged := b.reload(); !strings.Contains(logged, `need a restart" settings=max-message-size`+"\n") {
			t.Errorf("a good file gave: %s", logged)
		}
		meter.do("GET", "/v1/queues", "").expect(http.StatusUnauthorized)
		app.ok("GET", "/v1/queues", "")
		admin.ok("GET", "/v1/queues/second", "")
		admin.ok("GET", "/v1/queues/dropped", "")
		var first struct {
			Quota      int
			MaxUnacked int `json:"max_unacked"`
			Stats      queueStats
		}
		if admin.ok("GET", "/v1/queues/first", "").decode(&first); first.Quota != 2e6 || first.MaxUnacked != 5 || first.Stats.Depth != 1 {
			t.Errorf("the queue is now %+v", first)
		}
	})
}
