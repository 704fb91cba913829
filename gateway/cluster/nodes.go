package cluster

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// Info is a node as another, or itself, sees it.
type Info struct {
	ID        string    `json:"id" doc:"Differs each time that the node joins."`
	Name      string    `json:"name"`
	Address   string    `json:"address,omitempty" doc:"Where other nodes connect to it."`
	Version   string    `json:"version"`
	State     string    `json:"state" enum:"joining,serving,leaving,unreachable"`
	Self      bool      `json:"self" doc:"It is the node that answered."`
	JoinedAt  time.Time `json:"joined_at"`
	Shards    []int     `json:"shards" doc:"Those that it runs, of 64."`
	Lag       float64   `json:"lag" doc:"Seconds since it last renewed its place. Past --node-timeout, others take its shards."`
	RoundTrip float64   `json:"round_trip" doc:"Seconds for an answer over its link, with the wait behind other traffic."`
	Backlog   int64     `json:"backlog" doc:"Bytes that wait to be sent to it."`
}

// Nodes lists the members, oldest first.
func (n *Node) Nodes() []Info {
	n.mu.Lock()
	defer n.mu.Unlock()
	infos := make([]Info, 0, len(n.members))
	for id, m := range n.members {
		info := Info{
			ID: strconv.FormatUint(id, 36), Name: m.Name, Address: m.Address, Version: m.Version, State: "joining", Self: id == n.id,
			JoinedAt: time.Unix(0, int64(id)).UTC().Truncate(time.Millisecond), Shards: []int{}, Lag: m.silence.Seconds(),
		}
		p := n.peers[id]
		if info.Self {
			p = n.self
		}
		if p != nil {
			info.State = cmp.Or(string(p.status.Phase), info.State)
			info.RoundTrip, info.Backlog = time.Duration(p.roundTrip.Load()).Seconds(), p.Backlog()
			for s := range p.status.Runs.All() {
				info.Shards = append(info.Shards, int(s))
			}
			if !info.Self && p.link.Err() != nil {
				info.State = "unreachable"
			}
		}
		infos = append(infos, info)
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Compare(a.ID, b.ID) })
	return infos
}
