package queue

// Remember records an arrival's Dedup key and stores no message, so that
// [Queue.Original] knows the repeats of one that other queues took.
func (q *Queue) Remember(a *Arrival) {
	q.touch()
	q.remember(a)
}
