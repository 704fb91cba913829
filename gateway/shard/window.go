package shard

import "github.com/sluice/sluice/gateway/queue"

// SetWindow is [queue.Queue.SetWindow].
func (e *Engine) SetWindow(b Binding, window int) {
	e.tell(b.Queue, func(q *queue.Queue) { q.SetWindow(b.Consumer, window) })
}
