package cluster

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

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
	at := func(owner *Peer) *shard.Publish {
		part := t.parts[owner]
		if part == nil {
			part = &trialPart{reserved: true}
			t.parts[owner] = part
		}
		if last := len(part.of) - 1; last < 0 || part.of[last] != index {
			part.of = append(part.of, index)
			part.publishes = append(part.publishes, &shard.Publish{Arrival: j.Arrival, Tenant: j.Tenant, Direct: j.Direct})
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
	v.Room = math.MaxInt64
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
		v.Known, v.Takes = cmp.Or(v.Known, f.Known), v.Takes+f.Takes
		if f.Room < v.Room {
			v.Room, v.TenantsRoom = f.Room, f.TenantsRoom
		}
	}
	return v
}

// decide settles as many of a trial's jobs as it can, and says whether the next must wait for room.
func (l *Line) decide(t *trial, waited time.Duration) (decided int, waits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var taken int64
	for i := range t.jobs {
		j, v := &t.jobs[i], t.take(i)
		if j.Event != nil && j.Err == nil && !j.begun && v.Known == (message.ID{}) && v.Refusal == nil && !v.Taken {
			if v.Refusal, v.Verdict = j.fallBack(), queue.Never; v.Refusal == nil {
				return i, false
			}
		}
		// Each node has judged only its own part against the room that they all share.
		if v.Refusal == nil && v.Takes > v.Room-taken {
			if taken > 0 {
				return i, false
			}
			if v.Taken && !j.Unheard {
				v.Refusal, v.Verdict = v.NoRoom(), queue.Refuse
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
			taken += v.Takes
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
