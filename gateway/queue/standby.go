package queue

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// A standby keeps each message at the position that it has at the active site,
// and gives out no position itself. So its newest one says how far it has
// copied, and either side can name any message to the other after any crash.

// maxClockLead is how far ahead of this node a copy's position may be, since later stamps follow it.
const maxClockLead = time.Minute

// follower is a queue's part in a mirror. It commits with the messages.
type follower struct {
	// source is set while the queue is a standby.
	source   string
	promoted bool
	// thawed is the stamp of the promotion. Once it is stored, so is every copy.
	thawed uint64
}

func (f *follower) append(b []byte) []byte {
	promoted := 0
	if f.promoted {
		promoted = 1
	}
	return message.AppendNumbers(message.AppendText(b, f.source), promoted)
}

func (f *follower) read(from *message.Fields) { f.source, f.promoted = from.Text(), from.Uint() == 1 }

func (q *Queue) isStandby() bool { return q.follower.source != "" }

// frozen reports whether messages must stay as and where they are.
func (q *Queue) frozen() bool { return q.Journal || q.isStandby() }

// Progress is where a standby stands after an [Update].
type Progress struct {
	// Newest is the position of its last copy.
	Newest uint64
	// Swept is how far it got with the update's Sweep.
	Swept uint64
	Depth int64
}

// Follow takes an update from the active site. After an error, it may have taken the first of the copies.
func (q *Queue) Follow(u *Update) (Progress, error) {
	if err := q.submit(u); err != nil {
		return Progress{}, err
	}
	if len(u.Copies) > 0 && u.After != q.newest {
		return Progress{}, message.Errorf(message.Conflict, "standby queue %s is not where the active site left it", q.Name)
	}
	q.wantValues(u.Copies)
	for i := range u.Copies {
		if err := q.takeCopy(&u.Copies[i]); err != nil {
			return Progress{}, err
		}
	}
	swept := q.Sweep(u.Sweep)
	return Progress{Newest: q.newest, Swept: swept, Depth: q.depth}, nil
}

// submit makes the queue the standby of an update's source, if nothing can be lost by that.
func (q *Queue) submit(u *Update) error {
	switch {
	case q.follower.promoted:
		return message.Errorf(message.Conflict, "queue %s was promoted, and follows no other site; to make it a standby again, delete it", q.Name)
	case q.follower.source == u.Source:
		return nil
	case q.isStandby() && (q.depth > 0 || !u.greets()):
		return message.Errorf(message.Conflict, "standby queue %s holds the messages of another site, or of a queue that has since been lost, deleted or restored; promote it to use them, or purge it", q.Name)
	case !q.isStandby() && (q.newest != 0 || q.reserved > 0 || q.Journal || !u.greets()):
		return message.Errorf(message.Conflict, "queue %s has had messages of its own; delete it, and it is made again as a standby", q.Name)
	}
	q.follower.source = strings.Clone(u.Source)
	q.Purge()
	return nil
}

func (q *Queue) wantValues(copies []Copy) {
	if q.Settings.Type != LastValue {
		return
	}
	for _, want := range []func(*Arrival){q.WantRecords, q.WantEntries} {
		for _, c := range copies {
			want(&Arrival{Message: c.Message})
		}
		q.env.Fetch()
	}
}

func (q *Queue) takeCopy(c *Copy) error {
	m, size := c.Message, int64(c.Message.Size())
	switch {
	case c.Seq <= q.newest:
		return message.Errorf(message.Invalid, "the copies are out of order")
	case c.Seq > uint64(q.env.Now+int64(maxClockLead)):
		return message.Errorf(message.Invalid, "the active site's clock is more than %v ahead of the standby's; set both right", maxClockLead)
	case !q.fits(&Arrival{Message: m}, size):
		return q.fullError()
	}
	var t *track
	switch {
	case c.Due != 0:
		t = q.sideTrack(delayed)
	case c.Waited == 0 && q.Settings.DeliveryDelay > 0:
		t = q.sideTrack(embargo)
	default:
		t = q.laneFor(m, 0)
	}
	q.env.Follow(c.Seq)
	q.put(t, store.Entry{Message: m, Size: int32(size), Expires: c.Expires, Due: c.Due, Waited: c.Waited}, c.Seq)
	q.account(1, size)
	q.totals.Enqueued++
	q.tally.Enqueued++
	q.makeRoom()
	return nil
}

// Sweep removes the messages in a stretch that it is not told to keep. It
// takes one bounded step, and returns the position that it reached.
func (q *Queue) Sweep(s Sweep) (reached uint64) {
	if s.After >= s.Through || s.After >= q.newest {
		return s.Through
	}
	page := q.Browse(Browse{After: s.After, Through: s.Through, Limit: q.env.Limits.Effort})
	var gone []Location
	for i := range page.Items {
		if _, kept := slices.BinarySearch(s.Keep, page.Items[i].Seq); !kept {
			gone = append(gone, page.Items[i].Location)
		}
	}
	q.Remove(gone, mirrored)
	if page.Next != 0 {
		return page.Next
	}
	return s.Through
}

// Promote ends for good the queue's following of another site, and reports whether it was a standby.
func (q *Queue) Promote() bool {
	was := q.isStandby()
	q.follower = follower{promoted: true, thawed: q.env.Stamp()}
	q.touch()
	q.offerAll()
	return was
}
