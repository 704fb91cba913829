package cluster

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// A publish for several nodes or commits is tried at each node, which reserves its room.
// Only if none refuses is it stored, so that a refusal leaves it nowhere. Nothing
// waits while it holds a reservation or a turn: a publisher that must wait tries again.
const mostTried = 1024

// job is a publish on its way through a split.
type job struct {
	*shard.Publish
	// begun says that some queue has it from a node that was lost, so it can no longer be refused.
	begun bool
	// fellBack says that its event's fallback queue was added to its targets.
	fellBack bool
}

// split takes a batch to its end. The first doubted may have been stored by a node that was lost.
func (l *Line) split(batch []*shard.Publish, doubted int) {
	n, jobs := l.node, make([]job, len(batch))
	for i, p := range batch {
		if n.ticket(p); p.Event != nil {
			p.KeepEventID()
		}
		jobs[i].Publish = p
	}
	err := n.resolveDoubts(jobs[:doubted])
	var waitingSince time.Time
	for len(jobs) > 0 && err == nil {
		most := untilRepeat(jobs[:min(len(jobs), mostTried)])
		if !waitingSince.IsZero() {
			most = 1
		}
		var decided int
		var waits bool
		decided, waits, err = l.step(jobs[:most], batch[:most], time.Since(cmp.Or(waitingSince, time.Now())))
		if decided > 0 {
			jobs, batch, waitingSince = jobs[decided:], batch[decided:], time.Time{}
		}
		if waits {
			waitingSince = cmp.Or(waitingSince, time.Now())
			n.pause(retryPause/2+rand.N(retryPause), nil) // so that two who contest the same room fall out of step
		}
	}
	if err != nil {
		refuse(batch, shard.ErrUnavailable)
		l.mu.Lock()
		l.stopped = cmp.Or(l.stopped, l.manner.Stops(batch[0]))
		l.mu.Unlock()
		l.finish(batch)
	}
}

// untilRepeat counts the jobs before the first retained one that repeats another's id.
// A trial knows only the ids that are stored, and a repeat must not replace what is retained.
func untilRepeat(jobs []job) int {
	ids := map[string]bool{}
	for i, j := range jobs {
		if j.Dedup == "" {
			continue
		}
		if ids[j.Dedup] && j.Retained != nil {
			return i
		}
		ids[j.Dedup] = true
	}
	return len(jobs)
}

// step tries the jobs of a batch, and finishes those that it can decide.
func (l *Line) step(jobs []job, batch []*shard.Publish, waited time.Duration) (decided int, waits bool, _ error) {
	n := l.node
	if slices.ContainsFunc(batch, retains) {
		defer n.takeTurn(batch)()
	}
	t, err := n.try(jobs)
	if err != nil {
		return 0, false, err
	}
	decided, waits = l.decide(t, waited)
	if err := n.carryOut(jobs[:decided], t); err != nil {
		return 0, false, err
	}
	if decided > 0 {
		n.spreadRetained(batch[:decided])
		l.finish(batch[:decided:decided])
	}
	return decided, waits, nil
}

// resolveDoubts marks the targets that hold their publishes already. It first waits
// for the shards' new owners, since until then the former ones could still write.
func (n *Node) resolveDoubts(jobs []job) error {
	var shards shard.Set
	oldest := ^uint64(0)
	for _, j := range jobs {
		if j.Err == nil && (len(j.Targets) > 0 || j.Event != nil) {
			shards, oldest = shards|j.Shards(), min(oldest, j.Ticket)
		}
	}
	if _, err := n.await(shards); err != nil {
		return err
	}
	for s := range shards.All() {
		var stored map[uint64]bool
		err := n.Engine.Patiently(func(ctx context.Context) (err error) {
			stored, err = shard.StoredTickets(ctx, n.store, s, oldest)
			return err
		})
		if err != nil {
			return err
		}
		markStored(jobs, s, stored)
	}
	return nil
}

var errRefusalLost = message.Errorf(message.QuotaExceeded, "a queue refused the message, and its node was lost before it said why; send it again")

// markStored takes in the tickets of one shard. That stores a line's publishes in
// order, so one that it passed over was refused, and must not now follow its successors.
func markStored(jobs []job, s spool.Shard, stored map[uint64]bool) {
	passed := false
	for i := range slices.Backward(jobs) {
		j := &jobs[i]
		if j.Event != nil && len(j.Targets) == 0 && stored[j.Ticket] {
			j.Targets = append(j.Targets, j.Event.Fallback...)
		}
		for k := range j.Targets {
			switch t := &j.Targets[k]; {
			case t.Shard != s:
			case stored[j.Ticket]:
				t.Holds, j.begun, passed = true, true, true
			case passed && !j.Promised:
				j.Err = cmp.Or(j.Err, errRefusalLost)
			}
		}
	}
}
