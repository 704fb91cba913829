package bridge

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
)

// feed reads what a standby lacks, in order of position.
//
// Without ack propagation a journal also has every arrival, at the same
// position, until the standby has it. The queue itself is still read, for what
// it held before the journal began, or before the standby lost its messages.
type feed struct {
	source *gateway.Mirrored
	// after is the position that it has read through, and start where it began.
	after, start uint64
	// journalFrom is the first position that the journal was seen to have.
	journalFrom uint64
}

func newFeed(source *gateway.Mirrored, after uint64) feed {
	return feed{source: source, after: after, start: after, journalFrom: math.MaxUint64}
}

// next takes one bounded step towards a position.
func (f *feed) next(through uint64) ([]queue.Copy, error) {
	wanted := queue.Extract{After: f.after, Through: through, Limit: queue.MaxCopies}
	held, err := f.source.Extract(wanted)
	if err != nil {
		return nil, err
	}
	if held.Newest < through {
		return nil, errors.New("the queue has lost its newest messages")
	}
	if !f.source.Journaled() {
		f.after = held.Through
		return held.Copies, nil
	}
	wanted.Through = held.Through
	journal, err := f.source.ExtractJournal(wanted)
	if err != nil {
		return nil, err
	}
	f.after = held.Through
	if journal.Through < min(journal.Newest, held.Through) {
		f.after = journal.Through
	}
	return f.merge(held.Copies, journal.Copies), nil
}

func (f *feed) merge(held, journal []queue.Copy) []queue.Copy {
	if len(journal) > 0 {
		f.journalFrom = min(f.journalFrom, journal[0].Seq)
	}
	held = slices.DeleteFunc(held, func(c queue.Copy) bool {
		// A message takes a new position when its delay ends, and may have been copied at the one where it arrived.
		arrival := c.Seq - uint64(c.Waited)
		return c.Seq > f.after || c.Waited != 0 && (arrival <= f.start || arrival >= f.journalFrom)
	})
	both := slices.Concat(held, journal)
	slices.SortStableFunc(both, func(a, b queue.Copy) int { return cmp.Compare(a.Seq, b.Seq) })
	return slices.CompactFunc(both, func(a, b queue.Copy) bool { return a.Seq == b.Seq || a.Message.ID == b.Message.ID })
}
