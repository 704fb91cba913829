package cluster

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

func TestPublishThatALostNodePassedOverIsNotStoredAfterItsSuccessors(t *testing.T) {
	cases := []struct {
		shard  spool.Shard
		stored bool
		want   error
	}{{1, true, nil}, {1, false, errRefusalLost}, {2, false, nil}, {1, true, nil}, {1, false, nil}}
	jobs, stored := make([]job, len(cases)), map[uint64]bool{}
	for i, c := range cases {
		jobs[i].Publish = &shard.Publish{Ticket: uint64(i + 1), Targets: []shard.Target{{Place: shard.Place{Shard: c.shard}}}}
		stored[jobs[i].Ticket] = c.stored
	}
	markStored(jobs, 1, stored)
	for i, c := range cases {
		if j := jobs[i]; j.begun != c.stored || j.Targets[0].Holds != c.stored || !errors.Is(j.Err, c.want) {
			t.Errorf("publish %d: begun %v, held %v, error %v", i, j.begun, j.Targets[0].Holds, j.Err)
		}
	}
}
