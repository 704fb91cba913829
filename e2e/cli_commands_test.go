package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway/queue"
)

// cli runs client commands against a broker.
type cli struct {
	b     *broker
	env   []string
	stdin string
}

func (c cli) fed(stdin string) cli {
	c.stdin = stdin
	return c
}

func (c cli) command(args ...string) (cmd *exec.Cmd, stdout, stderr *output) {
	cmd, stdout, stderr = sluice(c.b.t, args...), &output{}, &output{}
	cmd.Env = append(append(cmd.Env, "SLUICE_SERVER="+c.b.http), c.env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.stdin), stdout, stderr
	return cmd, stdout, stderr
}

func (c cli) exits(code int, args ...string) (string, string) {
	c.b.t.Helper()
	cmd, stdout, stderr := c.command(args...)
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		c.b.t.Fatalf("sluice %q: %v, want exit code %d\n%s%s", args, err, code, stdout, stderr)
	}
	return stdout.String(), stderr.String()
}

func (c cli) ok(args ...string) string {
	c.b.t.Helper()
	stdout, _ := c.exits(0, args...)
	return stdout
}

func (c cli) json(args ...string) gjson.Result {
	c.b.t.Helper()
	return gjson.Parse(c.ok(append(args, "--json")...)).Get("@ugly")
}

func (c cli) fails(code int, words string, args ...string) {
	c.b.t.Helper()
	_, stderr := c.exits(code, args...)
	c.expect(stderr, words)
}

func (c cli) expect(text string, phrases ...string) {
	c.b.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			c.b.t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func TestCommandsDoTheWholeJob(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		c := cli{b: b}
		created := strings.Split(strings.TrimSpace(c.ok("queue", "create", "orders", "-s", "orders/#", "--server", b.url())), "\n")
		consume := strings.Fields(created[len(created)-1])[1:]
		c.fails(6, "queue update orders", "queue", "create", "orders")
		c.expect(c.ok("queue", "subscribe", "orders", "a,b", "c"), "orders/#, a,b, c")
		c.ok("queue", "unsubscribe", "orders", "c")
		expectJSON(t, c.json("route", "a,b"), "queues", `["orders"]`)

		c.expect(c.ok("publish", "orders/1", "one", "-p", "Region=eu", "--priority", "7", "--ttl", "1d"), "to orders")
		c.ok("publish", "--queue", "orders", "--file", writeFile(t, "binary", "\xff\x00\n"))
		c.fed("three").ok("publish", "orders/3")
		lines := []string{"publish", "orders/4", "--lines", "--idempotency-key", "file"}
		expectJSON(t, c.fed("\ufefffour\r\n\r\nfive").json(lines...), "[published,duplicates]", "[2,0]")
		expectJSON(t, c.fed("four\n\nfive\n").json(lines...), "[published,duplicates]", "[2,2]")
		c.expect(c.ok("queue", "list"), "orders  exclusive  5 ")

		first := c.json("consume", "orders", "-n", "1", "--settle", "reject")
		expectJSON(t, first, "[payload,priority,properties]", `["one",7,{"Region":"eu"}]`)
		if got, want := c.ok(append(consume, "--wait", "0")...), "\xff\x00\n\nthree\nfour\nfive\n"; got != want {
			t.Errorf("consume printed %q, want %q", got, want)
		}
		b.api().awaitDepth("orders", 0)
		c.expect(c.ok("queue", "browse", "orders_dmq"), first.Get("id").Str, "rejected in orders")
		c.expect(c.ok("queue", "redrive", "orders_dmq", "--id", first.Get("id").Str), "1 message.")

		c.fails(6, "--force", "queue", "delete", "orders")
		c.expect(c.ok("queue", "purge", "orders"), "1 message ")
		expectJSON(t, c.json("queue", "reset-stats", "orders"), "stats.enqueued", "0")
		c.expect(c.ok("__complete", "consume", ""), "orders\norders_dmq\n")
		c.ok("queue", "delete", "orders")
		c.fails(5, "no queue", "queue", "show", "orders")
	})
}

func TestEveryQueueSettingHasAFlag(t *testing.T) {
	t.Parallel()
	c := cli{b: startBroker(t, embeddedSpool)}
	info := c.json("queue", "create", "q", "--partitions", "4", "--key", "topic[2]", "--quota", "1MiB", "--max_ttl", "90", "--outgoing=false",
		"--allow-qos0", "--max-redeliveries", "0", "--redelivery-multiplier", "1.5", "--alerts-depth", "1", "--alerts-age", "1h,30m", "--alerts-quota", "none")
	expectJSON(t, info, "[access,key,quota,max_ttl,outgoing,allow_qos0,max_redeliveries,redelivery_multiplier,alerts]",
		`["partitioned","topic[2]",1048576,"90s",false,true,0,1.5,{"depth":{"raise":1},"age":{"raise":"1h","clear":"30m"}}]`)
	info = c.json("queue", "update", "q", "--max-redeliveries", "none", "--reset", "quota,max-ttl")
	expectJSON(t, info, "[max_redeliveries,quota,max_ttl,partitions]", `[null,1000000000,"0s",4]`)
	help, shown := c.ok("queue", "update", "--help"), c.ok("queue", "show", "q")
	for field := range reflect.TypeFor[queue.Config]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		c.expect(help, "--"+strings.ReplaceAll(key, "_", "-"))
		c.expect(shown, "\n"+key)
	}
	c.ok("publish", "-q", "q", "x")
	c.expect(c.ok("alerts"), "q      depth")

	c.fails(2, "not a size", "queue", "update", "q", "--quota", "lots")
	c.fails(2, "--name=false", "queue", "update", "q", "--incoming", "false")
	c.fails(2, "give a setting", "queue", "update", "q")
	c.fails(2, "unknown flag", "queue", "update", "q", "--colour")
	c.fails(2, "did you mean update", "queue", "updat", "q")
	c.fails(2, "did you mean queue", "qeue", "list")
	c.fails(2, "or fish", "completion", "fsh")
	for _, line := range []string{"--colour", "serve --colour", "serve now", "bench --colour", "version now"} {
		c.fails(2, "--help", strings.Fields(line)...)
	}
	c.expect(c.ok("completion", "bash"), "__start_sluice")
	c.expect(c.ok("__complete", "qu"), "queue")
}

func TestLinesKeepOrderAndNameARefusal(t *testing.T) {
	t.Parallel()
	c := cli{b: startBroker(t, embeddedSpool)}
	var lines strings.Builder
	for i := range 2500 {
		fmt.Fprintln(&lines, i)
	}
	c.ok("queue", "create", "q", "--max-messages", "2500")
	c.fed(lines.String()+"more\n").fails(7, "stopped after publishing 2500 messages: line 2501", "publish", "-q", "q", "--lines")
	expectJSON(t, c.json("queue", "browse", "q", "--limit", "1500"), "[messages.#,messages.1499.payload]", `[1500,"1499"]`)
	if c.ok("consume", "q", "--count", "2500", "--batch", "700") != lines.String() {
		t.Error("the lines came back changed")
	}
}

func TestConsumeAcksOnlyWhatItPrinted(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	c := cli{b: b}
	c.ok("queue", "create", "q", "--redelivery-delay", "0")
	c.ok("publish", "-q", "q", "hello")

	readOnly, err := os.Open(writeFile(t, "out", ""))
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	cmd, _, stderr := c.command("consume", "q")
	if cmd.Stdout = readOnly; cmd.Run() == nil || b.api().stats("q").Depth != 1 {
		t.Fatalf("a message that could not be printed did not stay: %s", stderr)
	}

	cmd, stdout, stderr := c.command("consume", "q", "--verbose")
	if err = cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Process.Kill() }() // for a test that fails before the interrupt
	eventually(t, "the message", func() bool { return stdout.String() == "q hello\n" })
	if err = cmd.Process.Signal(os.Interrupt); err == nil {
		err = cmd.Wait()
	}
	if stats := b.api().stats("q"); err != nil || stats.Depth != 0 || stderr.String() != "" {
		t.Errorf("after Ctrl-C: %v, %+v, %s", err, stats, stderr)
	}
}

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	t.Parallel()
	c := cli{b: startBroker(t, embeddedSpool)}
	const hostile = "a\x1b[2J\r\t\u009b\u202eb"
	text := c.ok("queue", "create", "q", "-s", hostile, "-s", "a\u202eb") + c.ok("publish", "a\u202eb", hostile)
	for _, args := range [][]string{{"queue", "list"}, {"queue", "show", "q"}, {"queue", "browse", "q"}, {"queue", "browse", "q", "--json"}} {
		text += c.ok(args...)
	}
	if strings.ContainsAny(text, "\x1b\r\t\u009b\u202e") {
		t.Errorf("control characters were printed: %q", text)
	}
	c.expect(text, `a\x1b[2J\r\t\u009b\u202eb`)
	if got := c.json("queue", "browse", "q").Get("messages.0.payload").Str; got != hostile {
		t.Errorf("--json changed the payload to %q", got)
	}
}

func TestUserCommands(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	anyone, ops := cli{b: b}, cli{b: b, env: []string{"SLUICE_USER=ops", "SLUICE_PASSWORD=two words"}}
	anyone.fails(2, "ends open mode", "user", "add", "meter") // and with no password, nothing changes
	anyone.fed("two words\r\n").ok("user", "add", "ops", "--admin")
	anyone.fails(4, "SLUICE_USER", "user", "list")

	ops.fed("secret\n").ok("user", "add", "meter", "--publish", "meters/{user}/#")
	ops.fed("other\n").fails(6, "--replace", "user", "add", "meter")
	ops.expect(ops.ok("user", "list"), "meter  -       no     meters/{user}/#")
	ops.ok("publish", "meters/meter/1", "x", "--user", "meter", "--password", "secret")
	ops.fails(4, "publish right", "publish", "meters/other", "x", "--user", "meter", "--password", "secret")
	ops.ok("user", "remove", "meter")
	expectJSON(t, ops.json("user", "list"), "users.#.name", `["ops"]`)
	if help := ops.ok("user", "list", "--help"); strings.Contains(help, "two words") {
		t.Error("the help shows the password")
	}

	ops.fails(3, "no Sluice answers", "queue", "list", "--server", b.mqtt)
	b.stop()
	ops.fails(3, "sluice serve", "queue", "list")
}
