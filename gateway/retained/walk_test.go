package retained

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/embedded"
	"github.com/sluice/sluice/spool/spooltest"
	"github.com/sluice/sluice/topics"
)

// A subscription begins and reads its walk at every point of a publish's way.
// It must get the new value once, and nothing after it.
func TestAValueComesByTheWalkOrByTheSubscription(t *testing.T) {
	store, err := embedded.Open(t.TempDir(), spool.Relaxed, slog.New(slog.DiscardHandler))
	spooltest.Must(t, err)
	defer store.Close()
	writer := spooltest.NewWriter(t, store)
	filter, err := topics.ParseMQTT("t")
	spooltest.Must(t, err)

	const steps = 4
	for subscribesAt := range steps + 1 {
		for readsAt := subscribesAt; readsAt <= steps; readsAt++ {
			set := New(store, "", func(int64) {})
			var cursor *Cursor
			var got []string
			publish := func(payload string) [steps]func() {
				m := &message.Message{Topic: "t", Payload: []byte(payload), Retain: true}
				var put *spool.Batch
				var gist []byte
				hand := func() {
					if cursor != nil {
						got = append(got, payload)
					}
				}
				return [steps]func(){
					func() {
						r := set.Begin(m)
						put, gist = writer.Batch(r.Table.Shard, spool.Op{Verb: spool.Put, In: r.Table.Key, Key: r.Key, Value: r.Value}), r.Gist
					},
					func() { spooltest.Must(t, store.Commit(t.Context(), []*spool.Batch{put})) },
					func() { set.Apply(m.Topic, gist) },
					func() { set.End(m, hand) },
				}
			}
			read := func() {
				messages, err := set.Next(t.Context(), cursor)
				spooltest.Must(t, err)
				for _, m := range messages {
					got = append(got, string(m.Payload))
				}
			}
			subscribe := func() { set.Subscribe(func() { cursor = set.Walk(filter, "") }) }

			old, next := publish("old"), publish("new")
			for _, step := range slices.Concat(old[:], next[:subscribesAt], []func(){subscribe}, next[subscribesAt:readsAt], []func(){read}, next[readsAt:]) {
				step()
			}
			if !slices.Equal(got, []string{"new"}) && !slices.Equal(got, []string{"old", "new"}) {
				t.Errorf("subscribing after %d steps and reading after %d gave %q", subscribesAt, readsAt, got)
			}
		}
	}
}
