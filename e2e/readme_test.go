package e2e

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/spool/spooltest"
)

// repositoryFile reads a file by its path from the root.
func repositoryFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile("../" + path)
	spooltest.Must(t, err)
	return string(text)
}

// TestTheReadmesCommands gives each of the README's blocks to a shell. Only the
// ports are others, the program is built already, and make only says what it would do.
// README_BINARY names another build to try.
func TestTheReadmesCommands(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"bash", "curl", "make", "mosquitto_pub", "mosquitto_sub"} {
		spooltest.Need(t, program)
	}
	program := os.Getenv("README_BINARY")
	if program == "" {
		program = binary(t)
	}
	root, err := os.Getwd()
	spooltest.Must(t, err)
	b, home := &broker{t: t, mqtt: freeAddress(t), http: freeAddress(t)}, t.TempDir()
	_, mqttPort, _ := net.SplitHostPort(b.mqtt)
	adapt := strings.NewReplacer("go run ./cmd/sluice", program, "localhost:8080", b.http, "\nmake ", "\nmake -n -C "+root+"/.. ",
		"mosquitto_pub", "mosquitto_pub -h 127.0.0.1 -p "+mqttPort, "mosquitto_sub", "mosquitto_sub -h 127.0.0.1 -p "+mqttPort)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	shell := func(script string, to *output) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "bash", "-ec", adapt.Replace("\n"+script))
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "GORACE=atexit_sleep_ms=0", "SLUICE_MQTT=" + b.mqtt, "SLUICE_HTTP=" + b.http, "SLUICE_SERVER=" + b.http, "SLUICE_NODE_TIMEOUT=30s"}
		cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = home, to, to, patience
		return cmd
	}

	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(repositoryFile(t, "README.md"), -1)
	server := shell("exec "+blocks[0][1], &b.output)
	spooltest.Must(t, server.Start())
	defer func() {
		if err := cmp.Or(server.Process.Signal(syscall.SIGTERM), server.Wait()); err != nil {
			t.Errorf("the server ended with %v:\n%s", err, b.log())
		}
	}()
	b.awaitLog("Sluice is ready")
	var printed output
	for _, block := range blocks[1:] {
		if err := shell(block[1], &printed).Run(); err != nil {
			t.Fatalf("%s%v:\n%s", block[1], err, &printed)
		}
	}
	cli{b: b}.expect(printed.String(), `{"kwh": 1.5}`, `{"kwh": 1.6}`, "go build")
	cli{b: b}.expect(b.api().ok("GET", "/", "").body, "<title>Sluice")
	b.api().awaitStats("readings", func(s queueStats) bool { return s.Enqueued == 2 && s.Dequeued >= 1 })

	var help output
	spooltest.Must(t, shell("go run ./cmd/sluice serve --help", &help).Run())
	cli{b: b}.expect(help.String(), "127.0.0.1:1883", "127.0.0.1:8080")
}
