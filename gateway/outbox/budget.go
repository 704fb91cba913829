package outbox

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

// What holding a message, and a box's reference to a parcel, take besides the message's own bytes.
const (
	messageOverhead = 224
	shareOverhead   = 48
)

func cost(m *message.Message) int64 { return int64(m.Size()) + messageOverhead }

// Budget bounds the live messages of all boxes together. A message that many
// boxes hold counts once.
type Budget struct {
	// Limit is for all boxes, and Quota for each.
	Limit, Quota  int64
	used, holders atomic.Int64
	// Dropped counts the messages that boxes had no room for.
	Dropped atomic.Int64
}

// allowance is what one box may hold now.
func (b *Budget) allowance() int64 {
	if b.used.Load() <= b.Limit {
		return b.Quota
	}
	return min(b.Quota, b.Limit/max(b.holders.Load(), 1))
}

// Parcel is a run of live messages that go to the same boxes.
type Parcel struct {
	budget        *Budget
	messages      []*message.Message
	bytes, charge int64
	boxes         atomic.Int32
}

// Wrap makes a parcel, which keeps the slice. For each of so many boxes it
// must be given to [Box.Put], or skipped.
func (b *Budget) Wrap(messages []*message.Message, boxes int) *Parcel {
	p := &Parcel{budget: b, messages: messages}
	for _, m := range messages {
		p.bytes += cost(m)
	}
	p.charge = p.bytes + int64(boxes)*shareOverhead
	p.boxes.Store(int32(boxes))
	b.used.Add(p.charge)
	return p
}

// Skip says that one of the parcel's boxes has no more need of it.
func (p *Parcel) Skip() {
	if p.boxes.Add(-1) == 0 {
		p.budget.used.Add(-p.charge)
	}
}

const (
	// lagBytes is the backlog at which a box first asks its publishers to wait.
	lagBytes = 4 << 20
	// Boxes that together take paceBytes in a pacePeriod are short of processor
	// time rather than slow.
	paceBytes  = 1 << 20
	pacePeriod = 50 * time.Millisecond
)

// Await holds a publisher while boxes that lag are catching up fast, so that
// it cannot starve their writers. It soon gives up on slow ones, and they do
// not lag again until their backlog has doubled.
func Await(lagging map[*Box]struct{}) {
	const poll = time.Millisecond
	taken := func() (sum int64) {
		for b := range lagging {
			sum += b.taken.Load()
		}
		return sum
	}
	behind := func(b *Box) bool { return b.bytes.Load() > b.lagAt.Load()/2 }
	for since, before := time.Now(), taken(); ; time.Sleep(poll) {
		waiting := false
		for b := range lagging {
			if waiting = behind(b); waiting {
				break
			}
		}
		if !waiting {
			return
		}
		if time.Since(since) < pacePeriod {
			continue
		}
		if now := taken(); now-before >= paceBytes {
			since, before = time.Now(), now
			continue
		}
		for b := range lagging {
			if behind(b) {
				b.lagAt.Store(2 * max(b.bytes.Load(), b.lagAt.Load()))
			}
		}
		return
	}
}
