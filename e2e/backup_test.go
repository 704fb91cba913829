package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
)

// onRedisCluster starts a broker on three primaries.
func onRedisCluster(t *testing.T) *broker {
	b := &broker{t: t, args: append([]string{"--redis", redistest.StartCluster(t, 0).URL()}, unhurried...)}
	t.Cleanup(b.end)
	b.start()
	return b
}

func TestEverythingMovesToRedisAndBack(t *testing.T) {
	t.Parallel()
	first, nodes, sharded, last := startBroker(t, embeddedSpool), startNodes(t, 2), onRedisCluster(t), startBroker(t, embeddedSpool)
	first.stock()
	file := filepath.Join(t.TempDir(), "monday.sluice")
	c := cli{b: first, env: rootEnv}
	c.expect(c.ok("backup", file), "Wrote "+file)
	if info, err := os.Stat(file); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("the backup is %v, %v; want the mode 0600", info, err)
	}
	c.fails(6, "--force", "backup", file)
	c.fails(2, "--tenant", "backup", file, "--force", "--tenant", "acme")
	c.ok("backup", file, "--force")
	c.expect(c.ok("restore", "--check", file), "is whole")
	c.expect(first.log(), "action=broker.backup")

	bystander := nodes[1].rawClient("bystander")
	c.expect(cli{b: nodes[0]}.ok("restore", file), "3 users, and 14 messages in 9 queues")
	bystander.Rest()
	awaitReadiness(t, nodes[1], 200)
	from := nodes[1]
	for _, to := range []*broker{sharded, last} {
		cli{b: to}.fed(cli{b: from, env: rootEnv}.ok("backup", "-")).ok("restore", "-")
		from = to
	}
	for _, b := range []*broker{nodes[1], sharded, last} {
		b.expectStock()
		expectPayloads(t, b.as("root", "secret").look("events"), "event") // so its id was still known
	}
}

// juggle keeps so many messages moving to a dead message queue in another shard, and back.
func juggle(t *testing.T, a api, count int) (stop func()) {
	a.putQueue("fallen", "")
	a.putQueue("juggled", `{"dead_queue": "fallen", "max_ttl": "1ms"}`)
	a.postMany("juggled", count, 1, "")
	ctx, cancel := context.WithCancel(t.Context())
	var juggler sync.WaitGroup
	juggler.Go(func() {
		for ctx.Err() == nil {
			if r, err := a.try("POST", "/v1/queues/fallen/redrive", ""); err != nil || r.status != 200 {
				t.Errorf("redriving: %v %s", err, r.body)
				return
			}
		}
	})
	stop = func() {
		cancel()
		juggler.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestABackupUnderTrafficIsOneMoment(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(t *testing.T) (serving, asked, target *broker){
		"embedded": func(t *testing.T) (_, _, _ *broker) {
			b := startBroker(t, embeddedSpool)
			return b, b, startBroker(t, redisSpool)
		},
		"two nodes": func(t *testing.T) (_, _, _ *broker) {
			nodes := startNodes(t, 2)
			return nodes[0], nodes[1], startBroker(t, embeddedSpool)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const balls = 50
			b, asked, target := start(t)
			a := b.api()
			addBallast(a)
			for _, queue := range []string{"purged", "deleted", "drained"} {
				a.putQueue(queue, "")
				a.postMany(queue, 100, 1, "")
			}
			l, stopJuggling := startLoad(t, b), juggle(t, a, balls)
			var before, after [len(l.acked)]int
			for key := range before {
				before[key] = int(l.acked[key].Load())
			}
			slow := startSlowBackup(asked)
			for key := range after {
				after[key] = int(l.acked[key].Load())
			}
			a.ok("POST", "/v1/queues/purged/purge", "")
			a.ok("DELETE", "/v1/queues/deleted?force=true", "")
			a.answer("drained", "ack", a.take("drained", "c")...)
			a.putQueue("late", "")
			l.awaitFlow()
			stopJuggling()
			slow.finish(0)
			l.finish()

			cli{b: target}.ok("restore", slow.file)
			a = target.api()
			a.do("GET", "/v1/queues/late", "").expect(404)
			for _, queue := range []string{"purged", "deleted", "drained"} {
				expectPayloads(t, a.look(queue), counting(0, 100)...)
			}
			a.awaitDepth("juggled", 0)
			fallen := map[string]bool{}
			for _, m := range a.look("fallen") {
				fallen[m.Payload] = true
			}
			if len(fallen) != balls {
				t.Errorf("%d of %d moving messages are in the backup", len(fallen), balls)
			}
			next := map[string]int{}
			for taken := a.take("archive", "c"); len(taken) > 0; taken = a.take("archive", "c") {
				for _, m := range taken {
					if m.Payload != strconv.Itoa(next[m.Topic]) {
						t.Fatalf("%s has %s in place of %d", m.Topic, m.Payload, next[m.Topic])
					}
					next[m.Topic]++
				}
				a.answer("archive", "ack", taken...)
			}
			for key := range before {
				const unacked = 8
				if got := next[loadTopic(key)]; got < before[key] || got > after[key]+unacked {
					t.Errorf("key %d came to %d, and was between %d and %d as the backup began", key, got, before[key], after[key])
				}
			}
		})
	}
}

func TestARestoreRefusesWhatIsNotWhole(t *testing.T) {
	t.Parallel()
	source, b := startBroker(t, embeddedSpool), startBroker(t, embeddedSpool)
	addBallast(source.api())
	whole, c, bystander := cli{b: source}.ok("backup", "-"), cli{b: b}, b.rawClient("bystander")
	version := func(v int) string { return fmt.Sprintf("backup %d\n", v) }
	const early = 3 << 20
	for words, file := range map[string]string{
		"is empty":            "",
		"not a Sluice backup": "name,password\r\n",
		"cut short":           whole[:early],
		"damaged":             whole[:early] + "?" + whole[early+1:],
		"follows its end":     whole + "\n",
		"format version " + strconv.Itoa(spool.FormatVersion+1): strings.Replace(whole, version(spool.FormatVersion), version(spool.FormatVersion+1), 1),
	} {
		c.fed(file).fails(2, words, "restore", "-")
		c.fed(file).fails(2, words, "restore", "-", "--check")
	}
	c.fails(2, "no such file", "restore", "absent.sluice")
	bystander.Ping()
	if queues := c.json("queue", "list").Get("queues.#").Int(); queues != 0 {
		t.Errorf("refused restores left %d queues", queues)
	}

	small := startBroker(t, redisSpool)
	small.redis.Must("CONFIG", "SET", "maxmemory", "16mb")
	cli{b: small}.fed(whole).fails(7, "maxmemory", "restore", "-")
	small.expectNoKeys("*restore-frames")
	c.fed(whole).ok("restore", "-")
	b.api().awaitDepth(ballast, ballastCount)
}

// A restore on several nodes has tests of its own, which say what each node does.
func TestARestoreNeverOverwrites(t *testing.T) {
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		source := startBroker(t, embeddedSpool)
		source.stock()
		file := cli{b: source, env: rootEnv}.ok("backup", "-")
		config := writeFile(t, "sluice.yaml", fmt.Sprintf(`
users: [{name: ops, admin: true, password_hash: %q}]
queues: [{name: mine}, {name: orders, max_messages: 99}]
bridges: [{name: side, url: "mqtt://%s", out: [side]}]`, cheapHash(t, "pw"), freeAddress(t)))
		b := startBroker(t, kind, "--config", config)
		ops, c := b.as("ops", "pw"), cli{b: b, env: []string{"SLUICE_USER=ops", "SLUICE_PASSWORD=pw"}, stdin: file}
		for _, data := range []struct{ words, make, body, undo string }{
			{"messages", "POST /v1/queues/mine/messages", "", "POST /v1/queues/mine/purge"},
			{`the queue "q"`, "PUT /v1/queues/q", "", "DELETE /v1/queues/q"},
			{`the user "u"`, "PUT /v1/users/u", `{"no_password": true}`, "DELETE /v1/users/u"},
			{`the tenant "t"`, "PUT /v1/tenants/t", "", "DELETE /v1/tenants/t"},
			{`the webhook "w"`, "PUT /v1/webhooks/w", `{"verify": "token", "secret": "a-long-enough-token"}`, "DELETE /v1/webhooks/w"},
			{"retained messages", "POST /v1/topics/r", "kept", "POST /v1/topics/r"},
		} {
			method, path, _ := strings.Cut(data.make, " ")
			ops.ok(method, path, data.body, "Sluice-Retain: "+strconv.FormatBool(data.body == "kept"))
			c.fails(6, data.words+", and a restore never overwrites: start one on a new --data", "restore", "-")
			method, path, _ = strings.Cut(data.undo, " ")
			ops.ok(method, path, "", "Sluice-Retain: true")
		}

		slow := startSlowRestore(c, file[:len(file)-1])
		b.awaitLog("receiving a backup")
		c.fails(6, "another restore is under way", "restore", "-")
		ops.fill("mine", "t", "meanwhile")
		c.expect(slow.finish(file[len(file)-1:], 6), "such as messages")
		ops.answer("mine", "ack", expectPayloads(t, ops.take("mine", "c"), "meanwhile")...)

		c.ok("restore", "-")
		if limit := ops.ok("GET", "/v1/queues/orders", "").get("max_messages").Int(); limit != 99 {
			t.Errorf("max_messages is %d, and the config file says 99", limit)
		}
		ops.stats("mine")
		b.expectStock()
	})
}

func TestTheAdminsPasswordOutlastsARestore(t *testing.T) {
	t.Parallel()
	source, b := startBroker(t, embeddedSpool), newBroker(t, embeddedSpool, "--config", writeFile(t, "sluice.yaml", "queues: [{name: q, type: priority}]"))
	source.api().putQueue("q", "")
	source.api().fill("q", "t", "kept")
	file := cli{b: source}.ok("backup", "-")
	b.env, b.unwatched = []string{"SLUICE_ADMIN_PASSWORD=pw"}, true
	b.start()
	cli{b: b}.fed(file).fails(4, "Log in", "restore", "-")
	c := cli{b: b, env: []string{"SLUICE_USER=admin", "SLUICE_PASSWORD=pw"}}
	_, remarks := c.fed(file).exits(0, "restore", "-")
	c.expect(remarks, "the config file does not fit", "type")
	b.api().do("GET", "/v1/queues", "").expect(401)
	expectPayloads(t, b.as("admin", "pw").look("q"), "kept")
}

func TestARestoreLosesNothingToAnotherConfigFile(t *testing.T) {
	t.Parallel()
	ops := fmt.Sprintf("users:\n  - {name: ops, admin: true, password_hash: %q}\n", cheapHash(t, "pw"))
	meter, shop := "  - {name: meter, no_password: true}\n", "webhooks: [{name: shop, verify: github, secret: hush}]\n"
	whole := ops + meter + shop
	withConfig := func(config string) cli {
		b := startBroker(t, embeddedSpool, "--config", writeFile(t, "sluice.yaml", config))
		return cli{b: b, env: []string{"SLUICE_USER=ops", "SLUICE_PASSWORD=pw"}}
	}
	file := withConfig(whole).ok("backup", "-")
	for lacking, config := range map[string]string{`user "meter"`: ops + shop, `webhook "shop"`: ops + meter} {
		c := withConfig(config)
		c.fed(file).fails(6, lacking, "restore", "-")
		c.ok("user", "list")
	}
	if _, remarks := withConfig(whole).fed(file).exits(0, "restore", "-"); strings.Contains(remarks, "Warning") {
		t.Errorf("the same config file gives %s", remarks)
	}
}
