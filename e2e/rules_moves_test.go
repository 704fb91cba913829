package e2e

import (
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestMovesAtOnceRepeatNothing(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		const count = 5000
		a := b.api()
		a.putQueue("graves", `{"max_messages": 1}`)
		a.putQueue("q", `{"dead_queue": "graves", "max_ttl": "1ms"}`)
		a.postMany("q", count, 1, "")
		a.awaitAlert("q", "dead_queue", true)
		a.ok("PATCH", "/v1/queues/graves", `{"max_messages": null}`)
		a.ok("DELETE", "/v1/queues/q?force=true", "")

		a.putQueue("q", `{}`)
		var redrives errgroup.Group
		for range 4 {
			redrives.Go(func() error {
				_, err := a.try("POST", "/v1/queues/graves/redrive", "")
				return err
			})
		}
		if err := redrives.Wait(); err != nil {
			t.Fatal(err)
		}
		if died, back := a.stats("graves").Enqueued, a.stats("q").Depth; died != count || back != count {
			t.Errorf("of %d messages, %d died and %d came back", count, died, back)
		}
	})
}

func TestWhereDeadMessagesMayGo(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		path := writeFile(t, "sluice.yaml", "queues: [{name: a, dead_queue: b}, {name: b, dead_queue: none}]")
		b := startBroker(t, kind, "--config", path)
		a, worker := b.api(), dialRules(t, b, "worker")
		rewriteFile(t, path, "queues: [{name: b, dead_queue: a}, {name: a, dead_queue: none}]")
		if logged := b.reload(); strings.Contains(logged, "cycle") {
			t.Errorf("turning a chain round gave: %s", logged)
		}
		rewriteFile(t, path, "queues: [{name: a, dead_queue: b}]")
		if logged := b.reload(); !strings.Contains(logged, "cycle") {
			t.Errorf("a cycle gave: %s", logged)
		}

		a.putQueue("q", `{"dead_queue": "none"}`)
		a.putQueue("q_dmq_dmq", `{"dead_queue": "q"}`)
		a.do("PATCH", "/v1/queues/q", `{"dead_queue": null}`).refusedAs(400, "invalid")
		worker.subscribe("$queue/tmp_reply")
		a.do("PATCH", "/v1/queues/q", `{"dead_queue": "tmp_reply"}`).refusedAs(400, "invalid")

		longest := strings.Repeat("n", 200)
		a.putQueue(longest, `{"max_ttl": "1ms"}`)
		a.fill(longest, "t", "late")
		a.awaitDead(longest+"_dmq", 1)
		worker.subscribe("$queue/" + longest + "_dmq")
		worker.expect("late")
	})
}
