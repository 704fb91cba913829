package e2e

import (
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/spool/spooltest"
)

// curlAt runs curl on a path of the broker, and requires a status.
func curlAt(b *broker, status, path string, args ...string) gjson.Result {
	b.t.Helper()
	args = append([]string{"-q", "-sS", "--noproxy", "*", "--path-as-is", "-w", "%{http_code}", b.url() + path}, args...)
	text, err := exec.Command(spooltest.Need(b.t, "curl"), args...).CombinedOutput()
	body, ok := strings.CutSuffix(string(text), status)
	if err != nil || !ok {
		b.t.Fatalf("curl %s: %v: want status %s: %.500s", path, err, status, text)
	}
	return gjson.Parse(body)
}

func expectJSON(t *testing.T, value gjson.Result, path, want string) {
	t.Helper()
	if got := value.Get(path).Raw; got != want {
		t.Errorf("%s is %.300s, want %.300s", path, got, want)
	}
}

func TestCurlDoesTheWholeJob(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		curlAt(b, "201", "/v1/queues/orders", "-X", "PUT", "-d", `{"subscriptions": ["orders/#"], "partitions": 4}`)
		first := []string{"-d", "one", "-H", "Sluice-Partition-Key: k", "-H", "Idempotency-Key: 1"}
		expectJSON(t, curlAt(b, "200", "/v1/topics/orders/../eu//1", first...), "queues", `["orders"]`)
		batch := writeFile(t, "batch.ndjson", `{"topic": "orders/2", "payload": "two", "key": "k"}`+"\r\n"+`{"topic": "orders/+"}`+"\r\n")
		expectJSON(t, curlAt(b, "200", "/v1/publish", "--data-binary", "@"+batch), "results.#.error.code", `["invalid"]`)
		large := strings.Repeat("0123456789", 200_000)
		curlAt(b, "200", "/v1/queues/orders/messages", "--data-binary", "@"+writeFile(t, "large", large),
			"-H", "Sluice-Partition-Key: k", "-H", "Transfer-Encoding: chunked")
		expectJSON(t, curlAt(b, "413", "/v1/topics/orders/3", "-d", "x", "-H", "Content-Length: 99999999999"), "code", `"too_large"`)

		b.restart()
		expectJSON(t, curlAt(b, "200", "/v1/topics/orders/../eu//1", first...), "duplicate", "true")
		received := curlAt(b, "200", "/v1/queues/orders/receive", "-d", `{"consumer": "c", "max": 10, "wait": "30s"}`)
		expectJSON(t, received, "messages.#.topic", `["orders/../eu//1","orders/2","orders"]`)
		expectJSON(t, received, "messages.#.payload", `["one","two","`+large+`"]`)
		settled := curlAt(b, "200", "/v1/queues/orders/settle", "-d", `{"ack": `+received.Get("messages.#.receipt").Raw+`}`)
		expectJSON(t, settled, "stale", "[]")

		b.restart()
		expectJSON(t, curlAt(b, "200", "/v1/queues/orders"), "stats.[depth,dequeued]", "[0,3]")
		curlAt(b, "201", "/v1/users/ops", "-X", "PUT", "-d", `{"password_hash": "`+hashOfPW+`", "admin": true}`)
		curlAt(b, "401", "/v1/queues/orders", "-X", "DELETE")
		curlAt(b, "204", "/v1/queues/orders", "-X", "DELETE", "-u", "ops:pw")
	}, "--max-message-size", "3MB")
}

func TestClientsAreListedAndEndedOverHTTP(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	const id = "a/b ü%2F?/session"
	host, port, _ := strings.Cut(b.mqtt, ":")
	subscriber := exec.Command(spooltest.Need(t, "mosquitto_sub"), "-h", host, "-p", port, "-V", "5", "-i", id, "-c", "-q", "1", "-t", "news/#")
	if err := subscriber.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = subscriber.Process.Kill() // it may have exited
		_ = subscriber.Wait()
	})
	eventually(t, "the subscription", func() bool { return curlAt(b, "200", "/v1/clients").Get("clients.0.subscriptions.0").Str == "news/#" })
	expectJSON(t, curlAt(b, "200", "/v1/clients"), "clients.#.[id,connected,persistent]", `[["`+id+`",true,true]]`)
	shell := cli{b: b}
	shell.expect(shell.ok("clients"), id, "online", "news/#")

	shell.expect(shell.ok("clients", "disconnect", id), "Disconnected")
	eventually(t, "the client to be offline", func() bool { return strings.Contains(shell.ok("clients"), "offline") })
	curlAt(b, "204", "/v1/clients/"+url.PathEscape(id)+"/session", "-X", "DELETE")
	expectJSON(t, curlAt(b, "200", "/v1/clients"), "clients", "[]")
	shell.fails(5, "no client", "clients", "disconnect", id, "--delete-session")
}
