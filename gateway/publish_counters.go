package gateway

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
)

// counters count a tenant's publishes and connections since the broker started.
type counters struct {
	published, unrouted, refused atomic.Int64
	refusals                     refusals
	connects                     atomic.Int64
}

func (c *counters) count(done []*Publication) {
	var published, unrouted, refused int64
	for _, pub := range done {
		if pub.Err != nil {
			refused++
			c.refusals.count(pub.Err)
		} else if pub.Message != nil {
			if published++; pub.unrouted() && !strings.HasPrefix(pub.Message.Topic, alertTopicPrefix) {
				unrouted++
			}
		}
	}
	c.published.Add(published)
	c.unrouted.Add(unrouted)
	c.refused.Add(refused)
}

// refusals counts refused publishes by their error's code.
type refusals struct {
	mu     sync.Mutex
	byCode map[message.Code]int64
}

func (r *refusals) count(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byCode == nil {
		r.byCode = map[message.Code]int64{}
	}
	r.byCode[message.CodeOf(err)]++
}

func (r *refusals) addTo(total map[message.Code]int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for code, count := range r.byCode {
		total[code] += count
	}
}
