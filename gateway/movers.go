package gateway

import (
	"sync"

	"github.com/sluice/sluice/gateway/queue"
)

// movers lets one goroutine at a time move messages out of a queue. A move
// copies before it removes, so two at once would both copy the same messages.
type movers struct {
	mu    sync.Mutex
	turns map[queue.ID]*moveTurn
}

type moveTurn struct {
	sync.Mutex
	// wanted counts the holder and those who wait.
	wanted int
}

// take waits for a queue's turn. It must come before the broker's managing lock.
func (m *movers) take(id queue.ID) (release func()) {
	m.mu.Lock()
	if m.turns == nil {
		m.turns = map[queue.ID]*moveTurn{}
	}
	turn := m.turns[id]
	if turn == nil {
		turn = &moveTurn{}
		m.turns[id] = turn
	}
	turn.wanted++
	m.mu.Unlock()

	turn.Lock()
	return func() {
		turn.Unlock()
		m.mu.Lock()
		defer m.mu.Unlock()
		turn.wanted--
		if turn.wanted == 0 {
			delete(m.turns, id)
		}
	}
}
