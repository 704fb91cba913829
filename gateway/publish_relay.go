package gateway

import (
	"time"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
)

// With so many bytes waiting for a link, publishers are slowed, and then live messages are dropped.
const (
	crowdedLink = 8 << 20
	fullLink    = 256 << 20
)

// relay sends publications that are done to the nodes whose connections subscribe to them.
func (p *Publisher) relay(done []*Publication, a *audience) {
	var byPeer map[*cluster.Peer][]*message.Message
	for _, pub := range done {
		if !pub.live() {
			continue
		}
		a.peers = p.tenant.sessions.elsewhere.Match(pub.Message.Topic, a.peers[:0])
		for _, peer := range a.peers {
			if byPeer == nil {
				byPeer = map[*cluster.Peer][]*message.Message{}
			}
			byPeer[peer], pub.heard = append(byPeer[peer], pub.Message), true
		}
	}
	for peer, messages := range byPeer {
		backlog := peer.Backlog()
		if backlog > crowdedLink {
			p.mu.Lock()
			p.crowded = peer
			p.mu.Unlock()
		}
		p.trailing.noteRelay(peer)
		if backlog > fullLink {
			p.caller.b.sessions.budget.Dropped.Add(int64(len(messages)))
			continue
		}
		peer.Notify(func(b []byte) []byte {
			b = message.AppendText(message.AppendNumbers(b, noticeLive), p.tenant.name)
			for _, m := range messages {
				b = m.Append(b)
			}
			return b
		})
	}
}

// awaitLink gives a crowded link a moment to empty.
func awaitLink(peer *cluster.Peer) {
	for since := time.Now(); peer.Backlog() > crowdedLink/2 && time.Since(since) < time.Second; {
		time.Sleep(time.Millisecond)
	}
}

// takeRelayed hands another node's live messages to the subscribers here.
func (t *tenant) takeRelayed(f *message.Fields) {
	p, a := &Publisher{caller: t.self, tenant: t}, audiences.Get().(*audience)
	defer audiences.Put(a)
	for a.matched = ""; f.More(); {
		m := &message.Message{}
		if m.ReadCopy(f); f.Err() == nil {
			p.offer(m, a)
		}
	}
	p.sendRun(a)
}
