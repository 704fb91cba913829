package wire

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

// QueueStats lists queues by name, in a form light enough to poll thousands.
type QueueStats struct {
	Queues []BriefQueue `json:"queues"`
}

// MarshalJSONTo leaves out every zero, which is most of an idle queue.
func (s *QueueStats) MarshalJSONTo(enc *jsontext.Encoder) error {
	type plain QueueStats
	return json.MarshalEncode(enc, (*plain)(s), json.OmitZeroStructFields(true))
}

// BriefQueue is a queue's stats, and the settings that it takes to judge them.
type BriefQueue struct {
	Name        string            `json:"name"`
	Access      queue.Access      `json:"access"`
	Quota       units.Size        `json:"quota"`
	MaxMessages int64             `json:"max_messages"`
	Overflow    queue.Overflow    `json:"overflow"`
	Incoming    bool              `json:"incoming"`
	Outgoing    bool              `json:"outgoing"`
	Owner       string            `json:"owner"`
	Permission  access.Permission `json:"permission"`
	DeadQueue   string            `json:"dead_queue"`
	Stats       queue.Stats       `json:"stats"`
}

// Brief leaves out most of the queues' settings.
func Brief(queues []gateway.QueueInfo) *QueueStats {
	brief := make([]BriefQueue, len(queues))
	for i := range queues {
		q := &queues[i]
		brief[i] = BriefQueue{
			Name: q.Name, Access: q.Access, Quota: q.Quota, MaxMessages: q.MaxMessages, Overflow: q.Overflow,
			Incoming: q.Incoming, Outgoing: q.Outgoing, Owner: q.Owner, Permission: q.Permission, DeadQueue: q.DeadQueue, Stats: q.Stats,
		}
	}
	return &QueueStats{brief}
}
