package outbox

// line is a first-in, first-out list that is small while it is empty.
type line[T any] struct {
	items []T
	head  int
}

func (l *line[T]) all() []T { return l.items[l.head:] }

// first returns nil if the line is empty.
func (l *line[T]) first() *T {
	if l.head == len(l.items) {
		return nil
	}
	return &l.items[l.head]
}

func (l *line[T]) push(item T) {
	if len(l.items) == cap(l.items) && l.head > len(l.items)/2 {
		n := copy(l.items, l.all())
		clear(l.items[n:])
		l.items, l.head = l.items[:n], 0
	}
	l.items = append(l.items, item)
}

func (l *line[T]) pop() {
	const mostKept = 32
	clear(l.items[l.head : l.head+1])
	if l.head++; l.head < len(l.items) {
		return
	}
	if l.items, l.head = l.items[:0], 0; cap(l.items) > mostKept {
		l.items = nil
	}
}
