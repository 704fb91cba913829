package shard

import "github.com/sluice/sluice/gateway/queue"

// statsStride is how many queues one call looks at, so that a long list does not hold up traffic.
const statsStride = 1024

// Figures returns [queue.Queue.Figures] of each queue, which are zero if it is gone or was never used.
func (e *Engine) Figures(ids []queue.ID, partitions int) ([]queue.Figures, error) {
	return gather(e, ids, func(s *slot) (figures queue.Figures) {
		if s.q != nil {
			figures = s.q.Figures(partitions)
		}
		return figures
	})
}

// Stats returns the stats of each queue, which are zero if it is gone.
func (e *Engine) Stats(ids []queue.ID, detail bool) ([]queue.Stats, error) {
	return gather(e, ids, func(s *slot) (stats queue.Stats) {
		if s.q != nil || detail {
			stats = e.find(s.def.ID).q.Stats(detail)
		}
		return stats
	})
}

func gather[T any](e *Engine, ids []queue.ID, read func(*slot) T) ([]T, error) {
	all := make([]T, len(ids))
	for from := 0; from < len(ids); from += statsStride {
		err := e.ask(func() error {
			for i := from; i < min(from+statsStride, len(ids)); i++ {
				if s := e.slots[ids[i]]; s != nil {
					all[i] = read(s)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// SharedTallies returns what all sessions, and what all temporary queues, have counted.
func (e *Engine) SharedTallies() (sessions, temporaries queue.Tally, err error) {
	var tallies [2]queue.Tally
	err = e.ask(func() error {
		tallies = [2]queue.Tally{e.node.Sessions, e.node.Temporaries}
		return nil
	})
	if err != nil {
		return sessions, temporaries, err
	}
	return tallies[0], tallies[1], nil
}
