package gateway

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/shard"
)

// ClientInfo is an MQTT session, and its connection if it has one.
type ClientInfo struct {
	ID             string       `json:"id"`
	User           string       `json:"user,omitempty"`
	Connected      bool         `json:"connected"`
	Persistent     bool         `json:"persistent" doc:"The session is stored, and outlasts its connection."`
	Protocol       string       `json:"protocol,omitempty" doc:"The MQTT version: 3.1, 3.1.1 or 5."`
	Address        string       `json:"address,omitempty"`
	Node           string       `json:"node,omitempty" doc:"The node that it is connected to, on Redis."`
	ConnectedAt    time.Time    `json:"connected_at,omitzero"`
	DisconnectedAt time.Time    `json:"disconnected_at,omitzero"`
	ExpiresAt      time.Time    `json:"expires_at,omitzero" doc:"When the session ends, unless its client returns."`
	Subscriptions  []string     `json:"subscriptions"`
	Stats          SessionStats `json:"stats"`
}

// SessionStats counts the messages of a session's plain subscriptions.
type SessionStats struct {
	Depth   int64 `json:"depth" doc:"Messages that wait for the client."`
	Bytes   int64 `json:"bytes" doc:"What counts against the session quota."`
	Dropped int64 `json:"dropped" doc:"Messages dropped because the session was past its quota, they expired, or the client could not take them."`
}

// heldSession is a session as a node tells of it.
type heldSession struct {
	Info  ClientInfo
	User  uint64
	Place shard.Place
}

// Clients lists sessions by client id: all of the tenant's for an admin, and otherwise the user's own.
func (c *Caller) Clients() ([]ClientInfo, error) {
	connected, err := c.b.calls.clients.AtPeers(c.Tenant())
	if err != nil {
		return nil, err
	}
	user, byID := c.standing(), map[string]heldSession{}
	for _, held := range append(c.tenant().describeSessions(false), slices.Concat(connected...)...) {
		if user.sees(held.User) {
			byID[held.Info.ID] = held
		}
	}
	infos, places := make([]ClientInfo, 0, len(byID)), make([]shard.Place, 0, len(byID))
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		infos, places = append(infos, byID[id].Info), append(places, byID[id].Place)
	}
	stats, err := c.b.node.Stats(places, false)
	if err != nil {
		return nil, err
	}
	for i, held := range stats {
		total := &infos[i].Stats
		total.Depth, total.Bytes, total.Dropped = total.Depth+held.Depth, total.Bytes+held.Bytes, total.Dropped+held.Discarded
	}
	return infos, nil
}

// describeSessions tells of every session that this node knows, or only of those connected to it.
func (t *tenant) describeSessions(onlyHere bool) (held []heldSession) {
	for _, s := range t.listSessions() {
		if onlyHere && s.client.Load() == nil {
			continue
		}
		if info, ok := t.b.describeSession(s); ok {
			held = append(held, heldSession{info, s.user, s.at()})
		}
	}
	return held
}

func (b *broker) describeSession(s *session) (ClientInfo, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owner := b.ownerOf(s)
	if s.ended || owner == nil {
		return ClientInfo{}, false
	}
	info := ClientInfo{
		ID: s.id, User: owner.account.standing.Load().spec.Name, Persistent: s.queue != 0,
		Subscriptions: slices.AppendSeq(make([]string, 0, len(s.subscriptions)), maps.Keys(s.subscriptions)),
	}
	slices.Sort(info.Subscriptions)
	if client := s.client.Load(); client != nil {
		info.Connected, info.Protocol, info.Address, info.ConnectedAt = true, client.protocol, client.address, client.since.UTC()
		info.Stats.Depth, info.Stats.Bytes, info.Stats.Dropped = client.box.Backlog()
		if b.node.Shared() {
			info.Node = b.options.Node.Name
		}
	} else if s.left != 0 {
		if info.DisconnectedAt = time.Unix(0, s.left).UTC(); s.expiry != Forever {
			info.ExpiresAt = info.DisconnectedAt.Add(s.expiry)
		}
	}
	return info, true
}

// DisconnectClient ends a client's connection, if it has one, as if it had
// been lost: its will is published, and a persistent session stays.
func (c *Caller) DisconnectClient(id string) error {
	return c.audited(c.dismiss(id, false), "client.disconnect", id)
}

// DeleteSession ends a client's connection, and discards its subscriptions and messages.
func (c *Caller) DeleteSession(id string) error {
	return c.audited(c.dismiss(id, true), "session.delete", id)
}

func (c *Caller) dismiss(id string, andSession bool) error {
	s := c.standing()
	if !s.sees(s.spec.ID) {
		return noSuchClient(id)
	}
	return c.tenant().dismiss(yielding{ID: id, User: s.spec.ID, Admin: s.spec.Admin, Why: dismissed}, andSession)
}
