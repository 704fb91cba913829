package partitions

import "slices"

// Table says which member owns each partition. While it has members, every
// partition has an owner, and only [Table.Rebalance] and [Table.Assign] take one from a member.
type Table[C comparable] struct {
	owners []*member[C]
	// members are in the order of joining, which settles every tie.
	members []*member[C]
}

type member[C comparable] struct {
	id    C
	owned int
}

// New returns a table of count partitions and no members.
func New[C comparable](count int) *Table[C] { return &Table[C]{owners: make([]*member[C], count)} }

// Owner returns the owner of p, if it has one.
func (t *Table[C]) Owner(p int) (c C, ok bool) {
	if m := t.owners[p]; m != nil {
		return m.id, true
	}
	return c, false
}

// Join adds c, unless it is a member. The first member gets every partition at
// once; later ones wait for [Table.Rebalance].
func (t *Table[C]) Join(c C) {
	if t.position(c) < 0 {
		t.members = append(t.members, &member[C]{id: c})
		t.assignUnowned()
	}
}

// Leave removes c, if it is a member. Its partitions go to the least loaded members.
func (t *Table[C]) Leave(c C) {
	i := t.position(c)
	if i < 0 {
		return
	}
	for p, owner := range t.owners {
		if owner == t.members[i] {
			t.release(p)
		}
	}
	t.members = slices.Delete(t.members, i, i+1)
	t.assignUnowned()
}

// Resize changes the number of partitions. Those that remain keep their
// owners, and new ones go to the least loaded members.
func (t *Table[C]) Resize(count int) {
	for p := count; p < len(t.owners); p++ {
		t.release(p)
	}
	owners := make([]*member[C], count)
	copy(owners, t.owners)
	t.owners = owners
	t.assignUnowned()
}

// Assign gives each partition to the member wished for it, at once. The others go to the least loaded members.
func (t *Table[C]) Assign(wishes map[int]C) {
	for p := range t.owners {
		t.release(p)
		if c, ok := wishes[p]; ok {
			if i := t.position(c); i >= 0 {
				t.owners[p] = t.members[i]
				t.members[i].owned++
			}
		}
	}
	t.assignUnowned()
}

// Balanced reports whether the members' counts differ by at most one.
func (t *Table[C]) Balanced() bool {
	least, most := len(t.owners), 0
	for _, m := range t.members {
		least, most = min(least, m.owned), max(most, m.owned)
	}
	return most-least <= 1
}

// Rebalance makes the fewest moves that balance the table.
func (t *Table[C]) Rebalance() {
	if t.Balanced() {
		return
	}
	share, spare := len(t.owners)/len(t.members), len(t.owners)%len(t.members)
	// What an equal share leaves over stays where it saves a move.
	keeps := make(map[*member[C]]int, len(t.members))
	for _, m := range t.members {
		keeps[m] = share
		if m.owned > share && spare > 0 {
			keeps[m]++
			spare--
		}
	}
	for p, owner := range slices.Backward(t.owners) {
		if owner.owned > keeps[owner] {
			t.release(p)
		}
	}
	t.assignUnowned()
}

func (t *Table[C]) position(c C) int {
	return slices.IndexFunc(t.members, func(m *member[C]) bool { return m.id == c })
}

func (t *Table[C]) release(p int) {
	if m := t.owners[p]; m != nil {
		m.owned--
		t.owners[p] = nil
	}
}

// assignUnowned gives each partition without an owner to a least loaded member.
func (t *Table[C]) assignUnowned() {
	if len(t.members) == 0 || !slices.Contains(t.owners, nil) {
		return
	}
	byLoad := slices.Clone(t.members)
	slices.SortStableFunc(byLoad, func(a, b *member[C]) int { return a.owned - b.owned })
	// Each round raises the members at the lowest load by one, which keeps the order.
	turn := 0
	for p, owner := range t.owners {
		if owner != nil {
			continue
		}
		if turn == len(byLoad) || byLoad[turn].owned >= byLoad[0].owned {
			turn = 0
		}
		t.owners[p] = byLoad[turn]
		byLoad[turn].owned++
		turn++
	}
}
