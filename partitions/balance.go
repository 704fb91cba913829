package partitions

import (
	"cmp"
	"slices"
)

func (t *Table[C]) recount() {
	for _, m := range t.members {
		m.owned, m.planned = 0, 0
	}
	for _, s := range t.seats {
		if s.owner != nil {
			s.owner.owned++
			cmp.Or(s.next, s.owner).planned++
		}
	}
}

// assignUnowned gives each partition without an owner to a least loaded member.
func (t *Table[C]) assignUnowned() {
	if len(t.members) == 0 || !slices.Contains(t.seats, seat[C]{}) {
		return
	}
	t.recount()
	byLoad := slices.Clone(t.members)
	slices.SortStableFunc(byLoad, func(a, b *member[C]) int { return a.planned - b.planned })
	// Each round raises the members at the lowest load by one, which keeps the order.
	turn := 0
	for p := range t.seats {
		if t.seats[p].owner != nil {
			continue
		}
		if turn == len(byLoad) || byLoad[turn].planned >= byLoad[0].planned {
			turn = 0
		}
		t.seats[p].owner = byLoad[turn]
		byLoad[turn].planned++
		turn++
	}
}

// Balanced reports whether the members' counts will differ by at most one when
// the handoffs under way are done, so that there is no need to rebalance.
func (t *Table[C]) Balanced() bool {
	t.recount()
	least, most := len(t.seats), 0
	for _, m := range t.members {
		least, most = min(least, m.planned), max(most, m.planned)
	}
	return most-least <= 1
}

// Rebalance plans the fewest moves that balance the table, and returns in order
// every partition that is now moving, whether it was before or not. Handoffs
// under way are the first choice; one that is no longer needed is cancelled.
func (t *Table[C]) Rebalance() (moving []int) {
	if len(t.members) == 0 {
		return nil
	}
	t.setSurpluses()
	var candidates []int
	for p, s := range t.seats {
		switch {
		case s.next == nil:
		case s.owner.surplus > 0 && s.next.surplus < 0:
			t.move(p, s.next)
		default:
			t.seats[p].next = nil
			candidates = append(candidates, p)
		}
	}
	for p := range slices.Backward(t.seats) {
		candidates = append(candidates, p)
	}
	takers := t.members
	for _, p := range candidates {
		if !t.Moving(p) && t.seats[p].owner.surplus > 0 {
			for takers[0].surplus >= 0 {
				takers = takers[1:]
			}
			t.move(p, takers[0])
		}
	}
	for p := range t.seats {
		if t.Moving(p) {
			moving = append(moving, p)
		}
	}
	return moving
}

func (t *Table[C]) move(p int, to *member[C]) {
	t.seats[p].next = to
	t.seats[p].owner.surplus--
	to.surplus++
}

// setSurpluses gives each member an equal share. What is left over goes first
// where it saves a move, and then where it keeps the present plan.
func (t *Table[C]) setSurpluses() {
	t.recount()
	share, spare := len(t.seats)/len(t.members), len(t.seats)%len(t.members)
	over := func(count int) int { return min(max(count-share, 0), 1) }
	byClaim := slices.Clone(t.members)
	slices.SortStableFunc(byClaim, func(a, b *member[C]) int {
		return cmp.Or(over(b.owned)-over(a.owned), over(b.planned)-over(a.planned))
	})
	for i, m := range byClaim {
		m.surplus = m.owned - share
		if i < spare {
			m.surplus--
		}
	}
}
