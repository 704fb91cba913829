package cluster

import (
	"testing"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

func TestCopiesAreNeverCutBetweenAJournalAndItsQueue(t *testing.T) {
	j := &job{Publish: &shard.Publish{Targets: []shard.Target{{}, {Tied: true}, {Tied: true}, {}, {}}}}
	j.Message = &message.Message{Payload: make([]byte, shard.Bulk)}
	pieces := j.appendCopies(nil, j.Arrival)
	if len(pieces) != 3 || len(pieces[1].Targets) != 3 {
		t.Errorf("there are %d pieces, and the second has %d copies", len(pieces), len(pieces[1].Targets))
	}
}
