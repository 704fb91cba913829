package queue

import (
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

const rigEpoch = int64(1_800_000_000 * time.Second)

// rig drives one queue as the shard does: it runs it only after a call, at
// WakeAt, after a commit of its own, or when it asked for more.
type rig struct {
	disk    *disk
	limits  store.Limits
	onAlert func(Alert)
	node    *Node
	q       *Queue

	now, alarm int64
	runnable   bool
	// dying is set by OnDying.
	dying bool
	// flight is the running commit. It has landed once the disk shows it.
	flight          *store.Commit
	landed, flushed bool
	lastID          ConsumerID
}

func newRig(limits store.Limits, def Definition) *rig {
	r := &rig{disk: newDisk(), limits: limits, now: rigEpoch, onAlert: func(Alert) {}}
	r.start(def)
	return r
}

// boot forgets everything but the disk.
func (r *rig) boot() *store.Saved {
	r.node = NewNode(store.NewEnv(r.disk, r.limits, uint64(r.now)), func(a Alert) { r.onAlert(a) }, func(ID) { r.dying = true })
	r.node.Now = r.now
	r.flight, r.alarm, r.dying, r.runnable = nil, 0, false, true
	return r.node.Load(0)[1]
}

func (r *rig) start(def Definition) { r.reopen(def, r.boot()) }

func (r *rig) reopen(def Definition, saved *store.Saved) {
	def.ID, def.Name = 1, "q"
	if saved != nil {
		r.q = Restore(r.node, def, saved)
	} else {
		r.q = New(r.node, def)
	}
}

// call returns the queue, which will run afterwards.
func (r *rig) call() *Queue {
	r.runnable = true
	return r.q
}

func (r *rig) nextID() ConsumerID {
	r.lastID++
	return r.lastID
}

func (r *rig) setTime(now int64) {
	r.now, r.node.Now = now, now
	r.runnable = r.runnable || r.alarm != 0 && r.alarm <= now
}

func (r *rig) publish(a *Arrival) Verdict {
	verdict, err := r.call().Admit(a)
	if err != nil {
		r.q.CountRefusal()
		return verdict
	}
	r.node.Follow(a.Message.ID.Stamp)
	seq := r.node.Stamp()
	if a.Message.ID == (message.ID{}) {
		a.Message.ID = message.ID{Stamp: seq}
	}
	r.q.Enqueue(a, verdict, seq)
	return verdict
}

func (r *rig) run() {
	r.runnable = r.q.Run()
	r.alarm = r.q.WakeAt()
	r.setTime(r.now)
	r.node.Trim()
}

func (r *rig) flush() {
	r.flushed = r.q != nil && r.q.Dirty()
	if r.flushed {
		r.q.Flush()
	}
	r.flight, r.landed = r.node.Flush(), false
}

func (r *rig) land() {
	if r.flight != nil && !r.landed {
		r.landed = true
		r.disk.apply(r.flight.Ops[0])
	}
}

func (r *rig) commit() {
	r.land()
	r.flight = nil
	r.node.Committed()
	if r.flushed && r.q != nil {
		r.call().Committed()
	}
}

// settle runs and commits until nothing is left to do at this time.
func (r *rig) settle() {
	for r.runnable || r.q.Dirty() {
		if r.runnable {
			r.run()
		}
		if r.q.Dirty() {
			r.flush()
			r.commit()
		}
	}
}

// wait lets time pass, stopping at each alarm.
func (r *rig) wait(d time.Duration) {
	for until := r.now + int64(d); r.now < until; r.settle() {
		r.setTime(store.Sooner(until, r.alarm))
	}
}

func (r *rig) browse(b Browse) (items []Item) {
	for {
		page := r.q.Browse(b)
		items = append(items, page.Items...)
		r.node.Trim()
		if page.Next == 0 {
			return items
		}
		b.After = page.Next
	}
}

// sinkFuncs is a [Sink].
type sinkFuncs struct {
	deliver func([]Delivery)
	unbound func(error)
}

func (s sinkFuncs) Deliver(d []Delivery) { s.deliver(d) }
func (s sinkFuncs) Unbound(err error)    { s.unbound(err) }
