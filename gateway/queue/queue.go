package queue

import (
	"maps"
	"math"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/partitions"
	"github.com/sluice/sluice/spool"
)

// Node is what the queues of one process share.
type Node struct {
	*store.Env
	Holdings
	// SessionShare, unless 0, is how many bytes all sessions may hold together.
	SessionShare int64
	// MaxResting is how many failed messages of one queue may wait for their
	// redelivery before it stops starting new ones.
	MaxResting int
	// MaxParked is how many positions one queue remembers for held-back keys.
	MaxParked int
	// MaxOpen is the size of all open messages from which each consumer gets only a few at a time.
	MaxOpen int64
	// OnAlert hears of each alert that is raised or cleared, and OnDying that
	// a queue has messages for its dead message queue. Neither may block.
	OnAlert func(Alert)
	OnDying func(ID)
	// OnEvent, unless nil, hears of each step of a traced message. It may not block.
	OnEvent func(e Event, now int64)
	// Sessions and Temporaries are the tallies that all such queues share.
	Sessions, Temporaries Tally

	arrivals  []arrival
	openBytes int64
	// keepers are the queues that have a history.
	keepers     map[ID]struct{}
	historyRoom int64
}

// NewNode makes a Node with the limits of a real one.
func NewNode(env *store.Env, onAlert func(Alert), onDying func(ID)) *Node {
	return &Node{
		Env: env, MaxResting: 100_000, MaxParked: 128 << 10, MaxOpen: 512 << 20, OnAlert: onAlert, OnDying: onDying,
		keepers: map[ID]struct{}{}, historyRoom: math.MaxInt64,
	}
}

// Queue is one queue. Its zero maps and slices keep an idle one small.
type Queue struct {
	Definition
	env   *Node
	store *store.Store

	tracks map[uint32]*track
	side   []*track
	// layouts ends with the current one; lanes of the others are being emptied into it.
	layouts []*layout
	// reshapeBy is set while a new access or partition count waits for what is open.
	reshapeBy int64
	// pinned says that some of that lies in a former layout, which must stay as it is.
	pinned bool
	// wanted, unless nil, has a type or keys that wait for the queue to be empty.
	wanted *Settings
	// relaid is the stamp of the last message that left a former layout.
	relaid uint64
	// ring orders the tracks by ringFrom. It is made on first need.
	ring *btree.BTreeG[*track]
	// tail, runs and emptyRuns are a sorted queue's.
	tail      tail
	runs      int
	emptyRuns []*track
	// appended and landing are the tracks written by the next and the running commit.
	appended, landing []*track

	depth, bytes int64
	// open and openBytes leave out messages that were removed while open; flights does not.
	open, openBytes, flights int64
	// reserved and reservedBytes are the room that was promised to publishers.
	reserved, reservedBytes int64
	totals                  Totals
	tally                   *Tally
	// newest is the last stamp used, and restamped the last one that is not its message's own.
	newest, restamped uint64
	// drift is the farthest that a message has lain behind its own stamp.
	drift uint64
	// restored is the last stamp that was read back from the spool, and
	// unswept says that the queue has not run since.
	restored       uint64
	unswept        bool
	lastID         uint32
	ordinal        uint16
	blocked, dying bool
	dirty          bool

	consumers []*consumer
	byID      map[ConsumerID]*consumer
	pullers   map[pullerKey]*consumer
	// vacant holds the selective audiences that lately lost their last member.
	audiences, vacant []*audience
	owners            *partitions.Table[*consumer]
	// nextPartition is offered first, so that consumers that take a little and go reach every one.
	nextPartition int
	// answering have deliveries to hand over, or pulls to answer.
	answering []*consumer
	served    uint64
	// choresAt is no later than any deadline of a consumer, pull or handoff.
	choresAt, rebalanceAt int64
	// withheld and releasing wait for the next and the running commit.
	withheld, releasing []func()

	holds      map[string]*hold
	notes      map[uint64]*note
	resting    restHeap
	notesTable *store.Table
	lastValues *store.Table
	dedup      []*dedupTable
	alerts     alerts
	follower   follower

	// history and replay are nil until they are needed.
	history          *track
	historyFootprint int64
	replay           *replay
	copies           copies
}

// New makes an empty queue.
func New(node *Node, def Definition) *Queue {
	q := &Queue{Definition: def, env: node, tally: node.tallyFor(def), store: node.New(def.Shard, uint64(def.ID))}
	q.layouts = []*layout{newLayout(0, def.Settings.Partitions)}
	q.shareOut()
	return q
}

// Restore makes the queue that was saved.
func Restore(node *Node, def Definition, saved *store.Saved) *Queue {
	q := New(node, def)
	var notes int64
	var tailFrom uint64
	store.Decode(saved.Head, func(f *message.Fields) {
		q.newest, q.restamped, q.lastID, q.ordinal = f.Uint(), f.Uint(), uint32(f.Uint()), uint16(f.Uint())
		q.drift, tailFrom = f.Uint(), f.Uint()
		q.keepShape(readShape(f))
		q.layouts[0] = newLayout(uint32(f.Uint()), int(f.Int()))
		q.store.NextTimer, notes = f.Int(), f.Int()
		for _, counter := range q.totals.counters() {
			*counter = f.Int()
		}
		for range f.Count() {
			q.dedup = append(q.dedup, q.readDedupTable(f))
		}
		q.follower.read(f)
		q.readReplay(f)
	})
	node.Follow(q.newest)
	q.restored, q.unswept = q.newest, notes > 0
	for _, log := range q.store.Restore(saved) {
		q.restoreTrack(log, tailFrom)
	}
	q.dirty = false // counting what is stored has changed none of it
	if q.depth > 0 {
		q.lastValues = q.store.Table(lastValuesName, q.Settings.Type != LastValue)
	}
	if notes > 0 {
		q.restoreNotes()
	}
	q.reshape()
	q.adoptShape()
	if q.Settings.Retention == 0 {
		q.dropHistory()
	}
	return q
}

// DropSaved removes from the spool a queue whose definition is gone.
func DropSaved(node *Node, id ID, shard spool.Shard, saved *store.Saved) {
	Restore(node, Definition{ID: id, Shard: shard, Settings: &Settings{}}, saved).Drop()
}

func (q *Queue) appendHead(b []byte) []byte {
	current := q.layout()
	b = message.AppendNumbers(b, q.newest, q.restamped, uint64(q.lastID), uint64(q.ordinal), q.drift, q.tail.from)
	b = message.AppendNumbers(q.Settings.shape().append(b), uint64(current.id))
	b = message.AppendNumbers(b, int64(current.count), q.store.NextTimer, int64(len(q.notes)))
	for _, counter := range q.totals.counters() {
		b = message.AppendNumbers(b, *counter)
	}
	b = message.AppendNumbers(b, len(q.dedup))
	for _, d := range q.dedup {
		b = d.append(b)
	}
	return q.replay.append(q.follower.append(b))
}

func (q *Queue) touch() { q.dirty = true }

// stored reports whether the entry with this stamp has been committed.
func (q *Queue) stored(stamp uint64) bool { return stamp <= q.restored || q.env.Stored(stamp) }

func (q *Queue) nextID() uint32 {
	q.lastID++
	return q.lastID
}

// Dirty reports whether the queue has changed since it was flushed.
func (q *Queue) Dirty() bool { return q.dirty }

// Urgent reports whether a delivery waits for the queue's changes to be stored.
func (q *Queue) Urgent() bool { return len(q.appended) > 0 || len(q.withheld) > 0 }

// Flush adds the queue's changes to the next commit.
func (q *Queue) Flush() {
	q.store.Flush(q.appendHead)
	for _, t := range q.appended {
		t.appended, t.landing, t.arriving = false, t.arriving, nil
	}
	q.appended, q.landing = q.landing, q.appended
	q.withheld, q.releasing = nil, q.withheld
	q.dirty = false
}

// Committed says that the last flush is stored.
func (q *Queue) Committed() {
	for _, t := range q.landing {
		if t.role == lane && q.tracks[t.log.ID] == t {
			for _, at := range t.landing {
				q.requeue(t, at)
			}
			q.offer(t.partition)
		}
		t.landing = nil
	}
	q.landing = q.landing[:0]
	for _, release := range q.releasing {
		release()
	}
	q.releasing = nil
}

// Run does what is due and delivers what it can. It returns true if it
// stopped early to let other queues work, and should be run again.
func (q *Queue) Run() (more bool) {
	q.env.Rest()
	if q.unswept {
		q.unswept = false
		q.removeReplaced()
	}
	q.adoptShape()
	q.doChores()
	q.endRests()
	q.dropOldDedup()
	if !q.frozen() {
		q.fireTimers()
		q.liftEmbargo()
		q.emptyFormerLanes()
	}
	more = q.env.Tired()
	q.storeTail()

	if q.history != nil || q.replay != nil {
		q.env.Rest()
		q.trimHistory()
		more = more || q.env.Tired()
		q.env.Rest()
		q.stepReplay()
		more = more || q.env.Tired()
	}

	q.env.Rest()
	copies := q.copies.count
	q.dispatch()
	more = more || q.env.Tired()
	bound := len(q.consumers)
	q.answer(more)
	more = more || len(q.consumers) < bound // its partitions have new owners
	more = more || q.copies.count < copies  // some died, which may let a replay go on
	q.dropEmptyRuns()
	q.checkAlerts()
	if q.dying {
		q.dying = false
		q.env.OnDying(q.ID)
	}
	return more
}

// WakeAt is when the queue next needs to run though nothing calls it, or 0.
func (q *Queue) WakeAt() int64 {
	at := store.Sooner(q.choresAt, q.tailEnds())
	if !q.frozen() {
		at = store.Sooner(store.Sooner(at, q.store.NextTimer), q.embargoEnds())
	}
	if len(q.resting) > 0 {
		at = store.Sooner(at, q.resting[0].due)
	}
	for _, d := range q.dedup {
		at = store.Sooner(at, d.until)
	}
	return store.Sooner(store.Sooner(at, q.nextHistoryCheck()), q.nextAlertCheck())
}

// Purge removes every message, and returns how many there were. Consumers
// may still settle those that they have open, to no effect. It ends a replay,
// and leaves the history.
func (q *Queue) Purge() int64 {
	count := q.depth
	q.totals.Discarded += count
	q.tally.Removed[purged] += count
	q.account(-q.depth, -q.bytes)
	q.countCopies(-q.copies.count, -q.copies.bytes)
	q.open, q.openBytes, q.copies, q.tail = 0, 0, copies{}, tail{}
	q.endReplay()
	for _, id := range slices.Sorted(maps.Keys(q.tracks)) {
		q.dropTrack(q.tracks[id])
	}
	q.layouts = q.layouts[len(q.layouts)-1:]
	q.store.ClearTimers()
	for _, h := range q.holds {
		h.lines = nil
		q.wake(h)
	}
	q.dropNotes()
	if q.lastValues != nil {
		q.lastValues.Drop()
	}
	if q.isStandby() {
		q.newest = 0 // so that the active site copies afresh
	}
	q.offerAll() // consumers may have been draining for a suspect
	return count
}

// Close unbinds every consumer and clears every alert. It writes nothing,
// and the queue must not be used again, but for [Queue.Drop].
func (q *Queue) Close(reason error) {
	for _, c := range q.consumers {
		c.tell(reason)
	}
	q.forgetConsumers()
	q.clearAlerts()
}

// Drop removes a closed queue from the spool.
func (q *Queue) Drop() {
	q.releaseAll()
	q.Purge()
	q.dropHistory()
	for _, d := range q.dedup {
		d.table.Drop()
	}
	q.store.Drop()
}

// releaseAll ends the wait of what was withheld from consumers that are no longer bound.
func (q *Queue) releaseAll() {
	for _, release := range append(q.releasing, q.withheld...) {
		release()
	}
}

// Depth is the number of messages held.
func (q *Queue) Depth() int64 { return q.depth }
