package queue

// Shut is the window of a consumer that is sent nothing.
const Shut = -1

// SetWindow changes a consumer's [ConsumerOptions.Window]. It keeps its place
// among the consumers, and what it has open.
func (q *Queue) SetWindow(id ConsumerID, window int) {
	if c := q.byID[id]; c != nil {
		c.Window = window
		q.list(c)
	}
}
