package gateway

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// ClientInfo is an MQTT session, and its connection if it has one.
type ClientInfo struct {
	ID             string       `json:"id"`
	User           string       `json:"user,omitempty"`
	Connected      bool         `json:"connected"`
	Persistent     bool         `json:"persistent" doc:"The session is stored, and outlasts its connection."`
	Protocol       string       `json:"protocol,omitempty" doc:"The MQTT version: 3.1, 3.1.1 or 5."`
	Address        string       `json:"address,omitempty"`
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

// Clients lists sessions by client id: all of the tenant's for an admin, and otherwise the user's own.
func (c *Caller) Clients() ([]ClientInfo, error) {
	user, infos := c.standing(), []ClientInfo{}
	var queues []queue.ID
	for _, s := range c.tenant().listSessions() {
		if !user.sees(s) {
			continue
		}
		if info, ok := c.b.describeSession(s); ok {
			infos, queues = append(infos, info), append(queues, s.queue)
		}
	}
	stats, err := c.b.engine.Stats(queues, false)
	if err != nil {
		return nil, err
	}
	for i, held := range stats {
		total := &infos[i].Stats
		total.Depth, total.Bytes, total.Dropped = total.Depth+held.Depth, total.Bytes+held.Bytes, total.Dropped+held.Discarded
	}
	slices.SortFunc(infos, func(a, b ClientInfo) int { return strings.Compare(a.ID, b.ID) })
	return infos, nil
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
	} else if info.DisconnectedAt = time.Unix(0, s.left).UTC(); s.expiry != Forever {
		info.ExpiresAt = info.DisconnectedAt.Add(s.expiry)
	}
	return info, true
}

func (c *Caller) session(id string) (*session, error) {
	s := c.tenant().findSession(id)
	if s == nil || !c.standing().sees(s) {
		return nil, message.Errorf(message.NotFound, "there is no client with the id %.200q", id)
	}
	return s, nil
}

func (c *Client) dismiss(reason error) {
	c.peer.End(reason)
	<-c.closed
}

// DisconnectClient ends a client's connection, if it has one, as if it had
// been lost: its will is published, and a persistent session stays.
func (c *Caller) DisconnectClient(id string) error {
	s, err := c.session(id)
	if err != nil {
		return err
	}
	if client := s.client.Load(); client != nil {
		client.dismiss(ErrDismissed)
	}
	return c.audited(nil, "client.disconnect", s.id)
}

// DeleteSession ends a client's connection, and discards its subscriptions and messages.
func (c *Caller) DeleteSession(id string) error {
	s, err := c.session(id)
	if err != nil {
		return err
	}
	return c.audited(c.b.deleteSession(s, ErrDismissed), "session.delete", s.id)
}

func (b *broker) deleteSession(s *session, reason error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for client := s.client.Load(); client != nil; client = s.client.Load() {
		s.mu.Unlock()
		client.dismiss(reason)
		s.mu.Lock()
	}
	if s.ended {
		return nil
	}
	return b.endSession(s)
}
