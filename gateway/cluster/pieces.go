package cluster

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// piece is a part of a job that one node can store.
type piece struct {
	shard.Publish
	job *job
	// places are the indexes of its Targets among the job's.
	places []int
}

// carryOut stores the jobs that were not refused, and ends their trial. What a
// crash must not leave without the message, such as a mark, is written after it.
func (n *Node) carryOut(jobs []job, t *trial) error {
	var before, during, after []*piece
	// A resend that every queue has retains nothing, so no queue may have it first. All go together, to keep their order.
	retaining := &during
	if slices.ContainsFunc(jobs, func(j job) bool { return j.Retained != nil && len(j.Targets) > 0 && (j.Dedup != "" || j.Intent != nil) }) {
		retaining = &before
	}
	for i := range jobs {
		j := &jobs[i]
		if j.Err != nil {
			continue
		}
		arrival := j.Arrival
		arrival.Promised = true
		// If every queue has it, its mark may be stored too, and must not become an intent again.
		if j.Intent != nil && slices.ContainsFunc(j.Targets, func(t shard.Target) bool { return !t.Holds }) {
			before = append(before, &piece{job: j, Publish: shard.Publish{Records: []shard.Record{j.Intent.Record}}})
			if arrival.Dedup == "" {
				arrival.Dedup, arrival.DedupWindow = j.Intent.Dedup, j.Intent.Window
			}
		}
		if e := j.Event; e != nil {
			ledger := shard.Publish{Event: &shard.Event{Ledger: e.Ledger, Key: e.Key, Window: e.Window, Stored: true}}
			ledger.Message = &message.Message{ID: j.Message.ID}
			after = append(after, &piece{job: j, Publish: ledger})
		}
		during = j.appendCopies(during, arrival)
		if j.Retained != nil {
			*retaining = append(*retaining, &piece{job: j, Publish: shard.Publish{Retained: j.Retained, Tenant: j.Tenant}})
		}
		if len(j.Records) > 0 {
			after = append(after, &piece{job: j, Publish: shard.Publish{Records: j.Records, Ack: j.Ack}})
		}
	}
	defer t.release(n)
	if err := n.land(before, nil, false); err != nil {
		return err
	}
	if err := n.landInWaves(during, t); err != nil {
		return err
	}
	for i := range jobs {
		if j := &jobs[i]; j.begun {
			j.Original = message.ID{}
		}
	}
	for _, p := range after {
		if p.Event != nil { // the ledger names the message that the queues have
			p.Message.ID = cmp.Or(p.job.Original, p.Message.ID)
		}
	}
	return n.land(slices.DeleteFunc(after, func(p *piece) bool { return p.job.Err != nil }), nil, false)
}

// appendCopies adds pieces for the queues that lack a job's message, each with about a commit's worth of copies.
func (j *job) appendCopies(pieces []*piece, arrival queue.Arrival) []*piece {
	var last *piece
	for k, target := range j.Targets {
		if target.Holds {
			continue
		}
		if last == nil || last.Footprint() > shard.Bulk/2 && !j.Targets[k-1].Tied {
			last = &piece{job: j, Publish: shard.Publish{Arrival: arrival, Tenant: j.Tenant, Direct: j.Direct}}
			pieces = append(pieces, last)
		}
		last.Targets, last.places = append(last.Targets, target), append(last.places, k)
	}
	return pieces
}

// landInWaves is land for about a commit's worth at a time, so that other calls come between.
func (n *Node) landInWaves(pieces []*piece, t *trial) error {
	from, bytes := 0, int64(0)
	for i, p := range pieces {
		if bytes += p.Footprint(); bytes <= shard.Bulk || i == from {
			continue
		}
		if err := n.land(pieces[from:i], t, true); err != nil {
			return err
		}
		from, bytes = i, p.Footprint()
	}
	return n.land(pieces[from:], t, false)
}

// land stores pieces in order, wherever their shards go. t, unless nil, has reserved their room, and keeps the rest if more follow.
func (n *Node) land(pieces []*piece, t *trial, more bool) error {
	for len(pieces) > 0 {
		var shards shard.Set
		for _, p := range pieces {
			shards |= p.Shards()
		}
		r, err := n.await(shards)
		if err != nil {
			return err
		}
		var byOwner map[*Peer][]*shard.Publish
		pieces, byOwner = divide(pieces, r)
		var done sync.WaitGroup
		done.Add(len(pieces))
		for owner, publishes := range byOwner {
			count, s := len(publishes), &shard.Stream{Done: func(some []*shard.Publish) { done.Add(-len(some)) }}
			if t != nil && t.parts[owner] != nil {
				s.Reservation, s.MoreFollow, t.parts[owner].reserved = t.id, more, more
			}
			if !owner.publish(s, publishes) {
				refuse(publishes, errLost)
				done.Add(-count)
			}
		}
		done.Wait()
		if pieces, err = n.gatherPieces(pieces); err != nil {
			return err
		}
	}
	return nil
}

// divide cuts pieces whose targets have several owners, and lists each owner's.
func divide(pieces []*piece, r *routes) (divided []*piece, byOwner map[*Peer][]*shard.Publish) {
	byOwner = map[*Peer][]*shard.Publish{}
	add := func(owner *Peer, p *piece) {
		divided, byOwner[owner] = append(divided, p), append(byOwner[owner], &p.Publish)
	}
	for _, p := range pieces {
		if owner := r.sole(p.Shards()); owner != nil {
			add(owner, p)
			continue
		}
		parts := map[*Peer]*piece{}
		for i, target := range p.Targets {
			owner := r.owners[target.Shard]
			part := parts[owner]
			if part == nil {
				part = &piece{job: p.job, Publish: p.Publish}
				part.Targets, parts[owner] = nil, part
				add(owner, part)
			}
			part.Targets, part.places = append(part.Targets, target), append(part.places, p.places[i])
		}
	}
	return divided, byOwner
}

// gatherPieces notes in their jobs the pieces that are stored, and returns what is left of the others.
func (n *Node) gatherPieces(pieces []*piece) (left []*piece, _ error) {
	var doubted []job
	for _, p := range pieces {
		if errors.Is(p.Err, shard.ErrUnavailable) {
			return nil, p.Err
		}
		if errors.Is(p.Err, errLost) {
			doubted = append(doubted, job{Publish: &p.Publish})
		}
		if misrouted(p.Err) {
			p.Err, left = nil, append(left, p)
		}
		p.job.Err = cmp.Or(p.job.Err, p.Err)
	}
	if err := n.resolveDoubts(doubted); err != nil {
		return nil, err
	}
	for _, p := range pieces {
		p.noteHolders()
	}
	return slices.DeleteFunc(left, func(p *piece) bool { return p.Shards() == 0 }), nil
}

// noteHolders moves the targets that hold the message from the piece to its job.
func (p *piece) noteHolders() {
	j, kept := p.job, 0
	for i, target := range p.Targets {
		if !target.Holds {
			p.Targets[kept], p.places[kept] = target, p.places[i]
			kept++
			continue
		}
		j.Targets[p.places[i]].Holds = true
		j.begun = j.begun || p.Original == message.ID{}
		j.Original = cmp.Or(j.Original, p.Original)
	}
	p.Targets, p.places = p.Targets[:kept], p.places[:kept]
}
