package cluster

import (
	"errors"
	"fmt"
	"time"
)

// deafBeats is how many of a node's beats may reach the spool while nothing comes over its link.
const deafBeats = beatsPerTimeout + 2

var errCutOff = errors.New("this node reaches neither the spool nor the other nodes")

// checkLinks ends this node if it is the one to leave: of two that reach the
// spool and cannot hear each other, the deafer, or else the younger.
func (n *Node) checkLinks() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var unheard []*Peer
	for id, p := range n.peers {
		m, listed := n.members[id]
		if heard := p.heard.Load(); heard != p.lastHeard {
			p.lastHeard, p.beatsWhenHeard = heard, m.Beats
		}
		if listed && m.Beats-p.beatsWhenHeard >= deafBeats && (p.status.Phase != Joining || n.self.status.Phase == Joining) {
			unheard = append(unheard, p)
		}
	}
	n.card.Deaf = len(unheard)
	for _, p := range unheard {
		const timeToCompare = 3
		m := n.members[p.id]
		if m.Beats-p.beatsWhenHeard >= deafBeats+timeToCompare && (n.card.Deaf > m.Deaf || n.card.Deaf == m.Deaf && n.id > m.id) {
			return fmt.Errorf("the link to node %s at %s is down, though both reach the spool", m.Name, m.Address)
		}
	}
	return nil
}

// watchLinks tells the peers that this node lives. While it hears them, it rides
// out a lapse of its lease as an outage of the spool. If it does not, they are
// giving its consumers' messages to others, so it ends.
func (n *Node) watchLinks() {
	const looksPerBeat = 4
	var heard int64
	for look, quiet := 0, 0; n.pause(n.options.Timeout/beatsPerTimeout/looksPerBeat, nil); look++ {
		if look%looksPerBeat == 0 {
			n.announce(nil)
		}
		peers, before, linked := n.routes.Load().peers, heard, false
		heard = 0
		for _, p := range peers {
			heard, linked = heard+p.heard.Load(), linked || p.link.Err() == nil
		}
		if quiet++; heard != before {
			quiet = 0
		}
		if len(peers) > 0 && (!linked || quiet > looksPerBeat*beatsPerTimeout*3/4) && !n.Engine.Ready() {
			n.Engine.End(errCutOff)
		}
	}
}

// awaitLease holds up the link's reader while the node may have lost its place.
func (p *Peer) awaitLease() {
	for !p.node.Engine.Ready() && p.node.pause(5*time.Millisecond, nil) {
		p.heard.Add(1) // this silence is not the peer's
	}
}
