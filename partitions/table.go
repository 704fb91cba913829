package partitions

import "slices"

// Table says which member owns each partition. While it has members, every
// partition has an owner. A partition passes between live members in two
// steps, so that the owner can finish what it holds: [Table.Rebalance] starts
// the handoff and [Table.Complete] ends it.
type Table[C comparable] struct {
	seats []seat[C]
	// members are in the order of joining, which settles every tie.
	members []*member[C]
}

// seat is a partition's owner and, during a handoff, its next owner.
type seat[C comparable] struct{ owner, next *member[C] }

type member[C comparable] struct {
	id C
	// owned counts its partitions now, and planned once all handoffs are done.
	// Both hold only after recount.
	owned, planned int
	// surplus is how many partitions Rebalance has yet to take from it or,
	// below zero, to find for it.
	surplus int
}

// New returns a table of count partitions and no members.
func New[C comparable](count int) *Table[C] { return &Table[C]{seats: make([]seat[C], count)} }

func (t *Table[C]) position(c C) int {
	return slices.IndexFunc(t.members, func(m *member[C]) bool { return m.id == c })
}

// Join adds c, unless it is a member. The first member gets every partition at
// once; later ones wait for [Table.Rebalance].
func (t *Table[C]) Join(c C) {
	if t.position(c) < 0 {
		t.members = append(t.members, &member[C]{id: c})
		t.assignUnowned()
	}
}

// Leave removes c, if it is a member. Its partitions go at once to their next
// owners or else to the least loaded members, and handoffs to it are cancelled.
func (t *Table[C]) Leave(c C) {
	i := t.position(c)
	if i < 0 {
		return
	}
	gone := t.members[i]
	t.members = slices.Delete(t.members, i, i+1)
	for p, s := range t.seats {
		switch gone {
		case s.owner:
			t.seats[p] = seat[C]{owner: s.next}
		case s.next:
			t.seats[p].next = nil
		}
	}
	t.assignUnowned()
}

// Resize changes the number of partitions. Those that remain keep their owners
// and handoffs, and new ones go to the least loaded members.
func (t *Table[C]) Resize(count int) {
	seats := make([]seat[C], count)
	copy(seats, t.seats)
	t.seats = seats
	t.assignUnowned()
}

// Owner returns the owner of p, which during a handoff is still the old one.
func (t *Table[C]) Owner(p int) (c C, ok bool) {
	if m := t.seats[p].owner; m != nil {
		return m.id, true
	}
	return c, false
}

// Moving reports whether p is being handed off.
func (t *Table[C]) Moving(p int) bool { return t.seats[p].next != nil }

// Complete ends the handoff of p, if there is one: its next owner now owns it.
func (t *Table[C]) Complete(p int) {
	if t.Moving(p) {
		t.seats[p] = seat[C]{owner: t.seats[p].next}
	}
}

// Owned returns the partitions of c in order, with those that it is handing off.
func (t *Table[C]) Owned(c C) []int {
	var owned []int
	for p, s := range t.seats {
		if s.owner != nil && s.owner.id == c {
			owned = append(owned, p)
		}
	}
	return owned
}
