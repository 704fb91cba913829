package shard

import "github.com/sluice/sluice/gateway/queue"

// statsStride is how many queues one call looks at, so that a long list does not hold up traffic.
const statsStride = 1024

// Figures returns [queue.Queue.Figures] of each queue, which are zero if it is gone or was never used.
func (e *Engine) Figures(places []Place, partitions int) ([]queue.Figures, error) {
	return gather(e, places, func(s *slot) (figures queue.Figures) {
		if s.q != nil {
			figures = s.q.Figures(partitions)
		}
		return figures
	})
}

// Stats returns the stats of each queue, which are zero if it is gone.
func (e *Engine) Stats(places []Place, detail bool) ([]queue.Stats, error) {
	return gather(e, places, func(s *slot) (stats queue.Stats) {
		if s.q != nil || detail {
			stats = e.find(s.def.ID).q.Stats(detail)
		}
		return stats
	})
}

func gather[T any](e *Engine, places []Place, read func(*slot) T) ([]T, error) {
	all := make([]T, len(places))
	for from := 0; from < len(places); from += statsStride {
		err := e.run(false, func() error {
			for i := from; i < min(from+statsStride, len(places)); i++ {
				if !e.owned.Has(places[i].Shard) {
					return ErrMoved
				}
				if s := e.slots[places[i].Queue]; s != nil {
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
	err = e.run(false, func() error {
		tallies = [2]queue.Tally{e.node.Sessions, e.node.Temporaries}
		return nil
	})
	if err != nil {
		return sessions, temporaries, err
	}
	return tallies[0], tallies[1], nil
}
