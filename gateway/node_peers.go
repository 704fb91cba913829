package gateway

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// What ends with a node is not stored. Nodes tell each other of it in notices.
const (
	noticeWanted = iota + 1
	noticeUnwanted
	noticeLive
)

// interest is a filter that a node's connections subscribe to, plain or shared.
type interest struct {
	tenant *tenant
	text   string
}

// interests is this node's, and what it has heard from the others.
type interests struct {
	// mu is taken after a session's, and before that of all sessions.
	mu sync.Mutex
	// own counts the subscriptions to each. It is nil if there can be no other node.
	own map[interest]int
	// peers holds what ends each interest of theirs.
	peers map[*cluster.Peer]map[interest]func()
}

func (all *interests) init(shared bool) {
	if shared {
		all.own, all.peers = map[interest]int{}, map[*cluster.Peer]map[interest]func(){}
	}
}

func (all *interests) add(i interest)    { all.change(i, +1, 1, noticeWanted) }
func (all *interests) remove(i interest) { all.change(i, -1, 0, noticeUnwanted) }

// change tells the peers if the count becomes the one that is news.
func (all *interests) change(i interest, by, news, notice int) {
	if all.own == nil {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	count := all.own[i] + by
	if all.own[i] = count; count == 0 {
		delete(all.own, i)
	}
	if count == news {
		for p := range all.peers {
			i.tell(p, notice)
		}
	}
}

func (i interest) tell(p *cluster.Peer, notice int) {
	p.Notify(func(b []byte) []byte {
		return message.AppendText(message.AppendText(message.AppendNumbers(b, notice), i.tenant.name), i.text)
	})
}

// Met implements [cluster.Host].
func (h host) Met(p *cluster.Peer) {
	all := &h.interests
	all.mu.Lock()
	defer all.mu.Unlock()
	all.peers[p] = map[interest]func(){}
	for i := range all.own {
		i.tell(p, noticeWanted)
	}
}

// Lost implements [cluster.Host].
func (h host) Lost(p *cluster.Peer) {
	all := &h.interests
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, end := range all.peers[p] {
		end()
	}
	delete(all.peers, p)
	h.sessions.reviewSoon()
	select {
	case h.departures <- struct{}{}:
	default:
	}
}

// Hear implements [cluster.Host].
func (h host) Hear(p *cluster.Peer, notice []byte) (err error) {
	f := message.ReadFields(notice)
	kind := f.Uint()
	if kind == noticeLive {
		h.tenant(f.Text()).takeRelayed(&f)
		return f.Err()
	}
	all := &h.interests
	all.mu.Lock()
	defer all.mu.Unlock()
	switch wants := all.peers[p]; kind {
	case noticeWanted:
		t := h.tenant(f.Text())
		sub, err := parseSubscription(nil, f.Text())
		if err != nil {
			return err
		}
		wants[interest{t, sub.text}] = t.serveInterest(p, sub)
	case noticeUnwanted:
		i := interest{h.tenant(f.Text()), f.Text()}
		if end := wants[i]; end != nil {
			end()
		}
		delete(wants, i)
	}
	return f.Err()
}

// serveInterest has publishes here reach a peer's subscription, and returns what ends that.
func (t *tenant) serveInterest(p *cluster.Peer, sub *subscription) (end func()) {
	if sub.shared() {
		g, _ := t.holdGroup(sub)
		return g.release
	}
	filter := sub.filter
	t.sessions.elsewhere.Add(filter, p)
	return func() { t.sessions.elsewhere.Remove(filter, p) }
}

// keepPeers clears up after the nodes that leave.
func (b *broker) keepPeers() {
	for {
		select {
		case <-b.engine.Context().Done():
			return
		case <-b.departures:
			_ = b.dropEphemeral(false) // it fails only as the broker ends
			b.workers.Go(b.discardAbandonedRestore)
		}
	}
}

// loadsElsewhere is for [shard.Engine.KeepCount].
func (b *broker) loadsElsewhere() shard.Count {
	byNode, _ := b.calls.census.AtPeers(none{}) // the count then lacks that node's shards
	c := shard.Count{Loads: map[*queue.Tenant]queue.Load{}}
	c.Limited = slices.ContainsFunc(b.tenants.list(), func(t *tenant) bool { return t.limits().MaxBytes > 0 })
	for _, counts := range byNode {
		c.Shards = append(c.Shards, counts[""].Shards)
		for name, n := range counts {
			t := b.tenant(name).holdings
			c.Loads[t] = c.Loads[t].Plus(n.Load)
		}
	}
	return c
}
