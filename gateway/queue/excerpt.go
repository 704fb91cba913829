package queue

import "github.com/sluice/sluice/gateway/message"

// AlertBridge is raised by the gateway while a bridge cannot do its work, and
// AlertBridgeRefusals after a message could not cross one.
const (
	AlertBridge         AlertKind = "bridge"
	AlertBridgeRefusals AlertKind = "bridge_refusals"
)

// MaxCopies is how many messages an [Excerpt] or an [Update] may hold.
const MaxCopies = 2048

// Copy is a message with its place in a queue.
type Copy struct {
	// Seq is its position, which a standby keeps.
	Seq uint64
	// Expires, Due and Waited are those of a [store.Entry].
	Expires, Due, Waited int64
	Message              *message.Message
}

// Extract asks for the messages that lie after one position and through another.
type Extract struct {
	// Through, unless 0, is the last position wanted.
	After, Through uint64
	// Limit is the most messages wanted.
	Limit int
	// Outline asks for their positions alone.
	Outline bool
}

// Excerpt is a bounded answer to an [Extract]. It leaves out dying messages, and those of a replay.
type Excerpt struct {
	Copies    []Copy
	Positions []uint64
	// Through is the position up to which it is complete, and Newest that of the last arrival.
	Through, Newest uint64
	Depth, Enqueued int64
	// Unstored says that it shows what a crash could still undo.
	Unstored bool
}

// Extract changes nothing.
func (q *Queue) Extract(x Extract) Excerpt {
	out := Excerpt{Through: q.newest, Newest: q.newest, Depth: q.depth - q.copies.count - q.sideCount(limbo), Enqueued: q.totals.Enqueued}
	if x.Through != 0 {
		out.Through = min(x.Through, q.newest)
	}
	if x.After >= out.Through {
		out.Through = x.After
		return out
	}
	out.Unstored = !q.stored(out.Through)
	page := q.Browse(Browse{After: x.After, Through: out.Through, Limit: x.Limit})
	if page.Next != 0 {
		out.Through = page.Next
	}
	for i := range page.Items {
		switch item := &page.Items[i]; {
		case item.State == Dying || q.tracks[item.Log].replays():
		case x.Outline:
			out.Positions = append(out.Positions, item.Seq)
		default:
			e := q.tracks[item.Log].log.Get(item.Seq)
			out.Copies = append(out.Copies, Copy{e.Seq, e.Expires, e.Due, e.Waited, e.Message})
		}
	}
	return out
}
