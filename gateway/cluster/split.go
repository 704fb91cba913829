package cluster

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// A publish for several nodes is tried at each, which reserves its room. Only
// if none refuses is it stored, so that a refusal leaves it nowhere. Nothing
// waits while it holds a reservation: a publisher that must wait tries again.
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
		n.ticket(p)
		jobs[i].Publish = p
	}
	err := n.resolveDoubts(jobs[:doubted])
	var waitingSince time.Time
	for len(jobs) > 0 && err == nil {
		most := mostTried
		if !waitingSince.IsZero() {
			most = 1
		}
		var t *trial
		if t, err = n.try(jobs[:min(len(jobs), most)]); err != nil {
			break
		}
		decided, waits := l.decide(t, time.Since(cmp.Or(waitingSince, time.Now())))
		if err = n.carryOut(jobs[:decided], t); err != nil {
			break
		}
		if decided > 0 {
			n.spreadRetained(batch[:decided])
			l.finish(batch[:decided:decided])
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

// resolveDoubts marks the targets that hold their publishes already. It first waits
// for the shards' new owners, since until then the former ones could still write.
func (n *Node) resolveDoubts(jobs []job) error {
	var shards shard.Set
	oldest := ^uint64(0)
	for _, j := range jobs {
		if j.Err == nil && len(j.Targets) > 0 {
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

// trial is what the owners have said of some jobs.
type trial struct {
	id    uint64
	jobs  []job
	parts map[*Peer]*trialPart
}

// trialPart is one node's part of a trial.
type trialPart struct {
	// of gives the job of each of publishes.
	of        []int
	publishes []*shard.Publish
	findings  []shard.Finding
	// refusers are the queues whose refusals were final.
	refusers []queue.ID
	// reserved says that it may hold room, and stale that some is for a job that another node refused.
	reserved, stale bool
}

// try asks every owner about some jobs.
func (n *Node) try(jobs []job) (*trial, error) {
	var shards shard.Set
	for _, j := range jobs {
		shards |= j.Shards()
	}
	for {
		r, err := n.await(shards)
		if err != nil {
			return nil, err
		}
		t := &trial{id: n.Engine.NewID(), jobs: jobs, parts: map[*Peer]*trialPart{}}
		for i, j := range jobs {
			if j.Err == nil && j.Message != nil && !j.begun {
				t.add(r, i)
			}
		}
		if err = t.run(n); err == nil {
			return t, nil
		}
		if t.release(n); !misrouted(err) {
			return nil, err
		}
	}
}

func (t *trial) add(r *routes, index int) {
	j := t.jobs[index]
	arrival := j.Arrival
	if e := j.Event; e != nil { // a queue may have it before the ledger does
		arrival.Dedup, arrival.DedupWindow = e.Key, e.Window
	}
	at := func(owner *Peer) *shard.Publish {
		part := t.parts[owner]
		if part == nil {
			part = &trialPart{reserved: true}
			t.parts[owner] = part
		}
		if last := len(part.of) - 1; last < 0 || part.of[last] != index {
			part.of = append(part.of, index)
			part.publishes = append(part.publishes, &shard.Publish{Arrival: arrival, Tenant: j.Tenant, Direct: j.Direct})
		}
		return part.publishes[len(part.of)-1]
	}
	for _, target := range j.Targets {
		p := at(r.owners[target.Shard])
		p.Targets = append(p.Targets, target)
	}
	if j.Retained != nil {
		at(r.owners[j.Retained.Table.Shard]).Retained = j.Retained
	}
	if j.Event != nil {
		at(r.owners[j.Event.Ledger.Shard]).Event = j.Event
	}
}

func (t *trial) run(n *Node) error {
	errs := make(chan error, len(t.parts))
	for owner, part := range t.parts {
		go func() {
			var err error
			part.findings, err = n.tryAt(owner, t.id, part.publishes)
			errs <- err
		}()
	}
	var first error
	for range t.parts {
		first = cmp.Or(first, <-errs)
	}
	return first
}

// release ends the reservations that no publish has taken, and has the refusals counted.
func (t *trial) release(n *Node) {
	var calls sync.WaitGroup
	for owner, part := range t.parts {
		if !part.reserved && len(part.refusers) == 0 {
			continue
		}
		// A reservation that this misses runs out.
		calls.Go(func() { _, _ = n.calls.release.at(context.Background(), owner, releaseCall{t.id, part.refusers}) })
	}
	calls.Wait()
}

// verdict is the findings on one job, taken together.
type verdict struct {
	shard.Finding
	refuser *trialPart
	// holders have reserved room for it.
	holders []*trialPart
}

// take returns the verdict on the next job, and removes its findings from the parts.
func (t *trial) take(index int) (v verdict) {
	for _, part := range t.parts {
		if len(part.of) == 0 || part.of[0] != index {
			continue
		}
		f := part.findings[0]
		part.of, part.findings = part.of[1:], part.findings[1:]
		if f.Refusal != nil && (v.Refusal == nil || v.Contested || f.Verdict == queue.Never) {
			v.Refusal, v.Verdict, v.By, v.Contested, v.refuser = f.Refusal, f.Verdict, f.By, f.Contested, part
		}
		if f.Fresh {
			v.holders = append(v.holders, part)
		}
		v.Fresh, v.Repeated, v.Taken, v.Unretained = v.Fresh || f.Fresh, v.Repeated || f.Repeated, v.Taken || f.Taken, v.Unretained || f.Unretained
		v.Known = cmp.Or(v.Known, f.Known)
	}
	return v
}

// decide settles as many of a trial's jobs as it can, and says whether the next must wait for room.
func (l *Line) decide(t *trial, waited time.Duration) (decided int, waits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range t.jobs {
		j, v := &t.jobs[i], t.take(i)
		if j.Event != nil && j.Err == nil && !j.begun && v.Known == (message.ID{}) && v.Refusal == nil && !v.Taken {
			if v.Refusal, v.Verdict = j.fallBack(), queue.Never; v.Refusal == nil {
				return i, false
			}
		}
		switch {
		case j.Err != nil || j.begun:
		case l.stopped != nil:
			j.Err = l.stopped
		case v.Known != message.ID{}:
			j.Original, j.Targets = v.Known, nil
			j.Event = &shard.Event{Ledger: j.Event.Ledger} // to wait until the first is stored
		case v.Refusal == nil:
			if v.Unretained || v.Repeated && !v.Fresh {
				j.Retained = nil
			}
			continue
		case v.refuser != nil && v.refuser.stale:
			return i, false
		case v.Contested || l.manner.Waits(waited, v.Verdict, v.Refusal):
			return i, true
		default:
			if j.Err = v.Refusal; v.By != 0 {
				v.refuser.refusers = append(v.refuser.refusers, v.By)
			}
		}
		for _, part := range v.holders {
			part.stale = true
		}
		if l.stopped == nil {
			l.stopped = l.manner.Stops(j.Publish)
		}
	}
	return len(t.jobs), false
}

// fallBack aims an event that no named queue takes at its fallback queue, or says why that cannot help.
func (j *job) fallBack() error {
	switch {
	case len(j.Event.Fallback) == 0:
		return shard.ErrNoFallback
	case j.fellBack:
		return shard.NotTaken("the queue for unrouted events")
	}
	j.fellBack = true
	for _, target := range j.Event.Fallback {
		if !slices.Contains(j.Targets, target) {
			j.Targets = append(j.Targets, target)
		}
	}
	return nil
}
