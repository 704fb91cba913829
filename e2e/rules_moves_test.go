package e2e

import (
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestMovesAtOnceRepeatNothing(t *testing.T) {
	bothSpools(t, func(t *testing.T, b *broker) {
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
