package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

// These tests run the binary as each deployment would. They change only its addresses, paths and --node-timeout.

func parseYAML(t testing.TB, text string) gjson.Result {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	spooltest.Must(t, err)
	return gjson.ParseBytes(converted)
}

func textsOf(list gjson.Result) (texts []string) {
	for _, item := range list.Array() {
		texts = append(texts, item.String())
	}
	return texts
}

// lineAfter returns the rest of the line that starts with a pattern.
func lineAfter(t testing.TB, text, pattern string) string {
	t.Helper()
	found := regexp.MustCompile(`(?m)^` + pattern + `(.*)$`).FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("no line starts with %s", pattern)
	}
	return found[1]
}

// bareBroker is one with no spool of the test's choosing. Its command must start with serve.
func bareBroker(t *testing.T, command []string, env ...string) *broker {
	t.Helper()
	if command[0] != "serve" {
		t.Fatalf("the command is %q", command)
	}
	b := newBroker(t, embeddedSpool)
	b.unwatched = true
	b.args, b.env = slices.Concat(command[1:], brisk), env
	return b
}

// expectDurable has a message outlast a kill.
func expectDurable(b *broker, admin api) {
	b.t.Helper()
	admin.putQueue("kept", "")
	admin.ok("POST", "/v1/queues/kept/messages", "through a kill")
	b.restart()
	admin.ok("POST", "/v1/queues/kept/receive", `{"wait": 30}`).expectJSON("messages.0.payload", "through a kill")
	b.api().do("GET", "/v1/queues", "").expect(401)
}

func TestTheImagesCommands(t *testing.T) {
	t.Parallel()
	file := repositoryFile(t, "deployments/Dockerfile")
	var command, check []string
	spooltest.Must(t, json.Unmarshal([]byte(lineAfter(t, file, "CMD ")), &command))
	spooltest.Must(t, json.Unmarshal([]byte(lineAfter(t, file, "HEALTHCHECK .*CMD ")), &check))
	if toolchain := lineAfter(t, file, "FROM .*golang:"); !strings.HasPrefix(lineAfter(t, repositoryFile(t, "go.mod"), "go "), strings.Fields(toolchain)[0]) {
		t.Errorf("the image is built with Go %s, which is not that of go.mod", toolchain)
	}
	b := bareBroker(t, command, append(strings.Fields(lineAfter(t, file, "ENV ")), "SLUICE_DATA="+t.TempDir(), "SLUICE_ADMIN_PASSWORD=pw")...)
	b.start()
	cli{b: b}.ok(check[1:]...)
	expectDurable(b, b.as("admin", "pw"))
	b.stop()
	cli{b: b}.exits(3, check[1:]...)
}

func TestTheSystemdUnit(t *testing.T) {
	t.Parallel()
	unit, config := repositoryFile(t, "deployments/systemd/sluice.service"), repositoryFile(t, "deployments/systemd/sluice.yaml")
	keys := writeFile(t, "keys.pem", selfSignedPEM(t))
	config = strings.NewReplacer("/var/lib/"+lineAfter(t, unit, "StateDirectory=")+"\n", t.TempDir()+"\n",
		"# mqtts", "mqtts", "# https", "https", "# tls-", "tls-", `":8883"`, "127.0.0.1:0", `":443"`, "127.0.0.1:0",
		"/etc/sluice/fullchain.pem", keys, "/etc/sluice/key.pem", keys).Replace(config)
	if strings.Contains(config, "/var/lib") {
		t.Fatal("the config's data folder is not the unit's StateDirectory")
	}
	socket := filepath.Join(t.TempDir(), "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	spooltest.Must(t, err)
	defer systemd.Close()
	command := strings.Replace(lineAfter(t, unit, `ExecStart=\S+ `), "/etc/sluice/sluice.yaml", writeFile(t, "sluice.yaml", config), 1)
	b := bareBroker(t, strings.Fields(command), "ADMIN_PASSWORD=pw", "NOTIFY_SOCKET="+socket)
	b.start()

	word := make([]byte, 100)
	spooltest.Must(t, systemd.SetDeadline(time.Now().Add(patience)))
	if n, _, err := systemd.ReadFrom(word); err != nil || string(word[:n]) != "READY=1" {
		t.Errorf("systemd was told %q: %v", word[:n], err)
	}
	cli{b: b}.expect(b.reload(), "was reloaded")
	expectDurable(b, b.as("admin", "pw"))
}

func TestTheComposeFile(t *testing.T) {
	t.Parallel()
	passwords := map[string]string{"ADMIN_PASSWORD": "pw", "METRICS_PASSWORD": "scraper", "REDIS_PASSWORD": "0a1b", "GRAFANA_PASSWORD": "x"}
	services := parseYAML(t, os.Expand(repositoryFile(t, "deployments/compose/compose.yaml"), func(reference string) string {
		if _, fallback, optional := strings.Cut(reference, ":-"); optional {
			return fallback
		}
		name, _, _ := strings.Cut(reference, ":")
		return passwords[name]
	})).Get("services")
	// Redis first gets its own defaults back, so that only the file can make it durable.
	redis := redistest.Start(t, append([]string{"--appendonly", "no", "--appendfsync", "everysec"}, textsOf(services.Get("redis.command"))[1:]...)...)
	config := writeFile(t, "sluice.yaml", strings.Replace(repositoryFile(t, "deployments/compose/sluice/sluice.yaml"), "@redis:6379", "@"+redis.Addr(), 1))
	traces := startCollector(t, embeddedSpool)
	_, collectorURL, _ := strings.Cut(traces.env[len(traces.env)-1], "=")
	local := strings.NewReplacer("/etc/sluice/sluice.yaml", config, "http://collector:4318", collectorURL)

	scraper := parseYAML(t, repositoryFile(t, "deployments/compose/prometheus.yaml")).Get("scrape_configs.0")
	var nodes []*broker
	for _, target := range textsOf(scraper.Get("static_configs.0.targets")) {
		name, _, _ := strings.Cut(target, ":")
		node := bareBroker(t, []string{"serve"}, "SLUICE_NODE_NAME="+services.Get(name+".hostname").Str)
		for variable, value := range services.Get(name + ".environment").Map() {
			node.env = append(node.env, variable+"="+local.Replace(value.String()))
		}
		node.start()
		nodes = append(nodes, node)
	}

	nodes[0].as("admin", "pw").ok("POST", "/v1/topics/meters/17/reading", "x", "traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	traces.awaitTrace("0af7651916cd43dd8448eb211c80319c", "publish readings", "publish readings > commit readings")
	eventually(t, "the scrapes to add up", func() bool {
		var depth, ready float64
		for _, node := range nodes {
			points := scrape(node.as(scraper.Get("basic_auth.username").Str, "scraper"))
			depth, ready = depth+points["sluice_queue_depth readings"], ready+points["sluice_spool_ready"]
		}
		return depth == 1 && int(ready) == len(nodes)
	})
	expectDurable(nodes[0], nodes[len(nodes)-1].as("admin", "pw"))
}
