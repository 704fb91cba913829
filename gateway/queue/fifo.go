package queue

import "slices"

// fifo is a waiting line that, once grown, never allocates.
type fifo[T comparable] struct {
	items []T
	head  int
}

func (f *fifo[T]) len() int { return len(f.items) - f.head }

func (f *fifo[T]) first() T { return f.items[f.head] }

func (f *fifo[T]) push(item T) {
	if f.head > len(f.items)/2 {
		f.items, f.head = slices.Delete(f.items, 0, f.head), 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pushFirst(item T) { f.items = slices.Insert(f.items, f.head, item) }

func (f *fifo[T]) pop() T {
	var none T
	item := f.first()
	f.items[f.head] = none
	f.head++
	return item
}

func (f *fifo[T]) remove(item T) {
	if i := slices.Index(f.items, item); i >= 0 {
		f.items = slices.Delete(f.items, i, i+1)
	}
}

func (f *fifo[T]) reset() { f.items, f.head = slices.Delete(f.items, 0, len(f.items)), 0 }
