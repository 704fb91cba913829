package gateway

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/topics"
)

const alertTopicPrefix = "$SYS/sluice/alerts/"

// Alert is an alert that is open or, on its topic, one that was just raised or cleared.
type Alert struct {
	Queue  string          `json:"queue" doc:"For an admin without a tenant, that of a tenant is written tenant/queue."`
	Kind   queue.AlertKind `json:"kind"`
	State  string          `json:"state" enum:"raised,cleared"`
	Detail string          `json:"detail"`
	At     time.Time       `json:"at"`

	tenant string
}

type alertKey struct {
	queue queue.ID
	kind  queue.AlertKind
}

type alertBoard struct {
	mu   sync.Mutex
	open map[alertKey]Alert
	// news may drop alerts in a storm; open never does.
	news chan Alert
}

func (a *alertBoard) init() { a.open, a.news = map[alertKey]Alert{}, make(chan Alert, 4096) }

func (a *alertBoard) note(event queue.Alert) {
	key, alert := alertKey{event.Queue, event.Kind}, Alert{event.Name, event.Kind, "cleared", event.Detail, time.Now().UTC(), event.Tenant.Title()}
	a.mu.Lock()
	if delete(a.open, key); event.Raised {
		alert.State = "raised"
		a.open[key] = alert
	}
	a.mu.Unlock()
	select {
	case a.news <- alert:
	default:
	}
}

func (b *broker) announceAlerts() {
	ctx := b.engine.Context()
	publishers := map[*tenant]*Publisher{}
	for {
		var alert Alert
		select {
		case <-ctx.Done():
			return
		case alert = <-b.alerts.news:
		}
		if ctx.Err() != nil {
			return // a queue clears its alerts as it closes, which is no news
		}
		level := slog.LevelInfo
		if alert.State == "raised" {
			level = slog.LevelWarn
		}
		t := b.tenant(alert.tenant)
		if publishers[t] == nil {
			publishers[t] = t.self.NewPublisher(Answered, func([]*Publication) {})
		}
		t.log.Log(ctx, level, "alert "+alert.State, "queue", alert.Queue, "kind", alert.Kind, "detail", alert.Detail)
		payload, err := json.Marshal(alert)
		if m := (&message.Message{Topic: alertTopicPrefix + alert.Queue, Payload: payload, QoS: 1, ContentType: "application/json"}); err == nil && topics.ValidateTopic(m.Topic) == nil {
			_ = publishers[t].Publish([]*Publication{{Message: m, Unheard: true}}) // it fails only as the broker ends
		}
	}
}

// postedAlert is an open alert as nodes tell each other of it.
type postedAlert struct {
	Alert  Alert
	Queue  queue.ID
	Tenant string
}

func (a *alertBoard) list() (posted []postedAlert) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, alert := range a.open {
		posted = append(posted, postedAlert{alert, key.queue, alert.tenant})
	}
	return posted
}

// Alerts lists the open alerts of the queues that the caller may see, oldest first.
func (c *Caller) Alerts() ([]Alert, error) {
	byNode, err := c.b.calls.alerts.Everywhere(cluster.None{})
	s, alerts := c.standing(), []Alert{}
	for _, posted := range slices.Concat(byNode...) {
		if !c.oversees(c.b.tenant(posted.Tenant)) {
			continue
		}
		posted.Alert.Queue = c.nameFor(posted.Tenant, posted.Alert.Queue)
		if spec := c.b.queueByID(posted.Queue); s.spec.Admin || spec != nil && s.may(spec, access.ReadOnly) {
			alerts = append(alerts, posted.Alert)
		}
	}
	slices.SortFunc(alerts, func(a, b Alert) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Kind, b.Kind)) })
	return alerts, err
}
