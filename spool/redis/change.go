package redis

import (
	"slices"

	"github.com/sluice/sluice/spool"
)

// change is the net effect of a batch on one collection: a drop, if any, then
// removals, then additions. In that form a few commands carry it, however the
// batch mixed its verbs.
type change struct {
	in                  string
	dropped             bool
	removals, additions []*spool.Op
}

func netChanges(ops []spool.Op) []*change {
	type member struct {
		in  *change
		key string
		id  uint64
	}
	var changes []*change
	byName := map[string]*change{}
	removedLater := map[member]bool{}
	// Walking backwards meets a drop or a removal before what it undoes.
	for i := len(ops) - 1; i >= 0; i-- {
		op := &ops[i]
		ch := byName[op.In]
		if ch == nil {
			ch = &change{in: op.In}
			byName[op.In] = ch
			changes = append(changes, ch)
		}
		m := member{in: ch, key: op.Key}
		if op.Verb == spool.Append || op.Verb == spool.Erase {
			m = member{in: ch, id: op.ID}
		}
		switch {
		case ch.dropped || removedLater[m] && op.Verb != spool.Drop:
		case op.Verb == spool.Drop:
			ch.dropped = true
		case op.Verb == spool.Erase || op.Verb == spool.Remove || op.Verb == spool.Delete:
			removedLater[m] = true
			ch.removals = append(ch.removals, op)
		default:
			ch.additions = append(ch.additions, op)
		}
	}
	for _, ch := range changes {
		slices.Reverse(ch.removals)
		slices.Reverse(ch.additions)
	}
	return changes
}
