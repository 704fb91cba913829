package gateway

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

var webhooksTable = spool.Name{Key: "webhooks"}

// webhookRecord is a webhook as stored, secrets included.
type webhookRecord struct {
	// ID is also that of its ledger, the unnamed queue that remembers event ids.
	ID queue.ID `json:"id"`
	// Declared says that the config file defined the webhook, and so may remove it.
	Declared bool `json:"declared,omitempty"`
	hook.Spec
}

// Webhook is one definition of a webhook. It never changes.
type Webhook struct {
	*hook.Hook
	tenant *tenant
	record webhookRecord
	ledger queue.Definition
	// tally passes on to the next definition.
	tally *tally
}

// WebhookInfo is a webhook as admins see it.
type WebhookInfo struct {
	hook.Spec
	Path        string       `json:"path,omitzero" only:"read" doc:"Where the sender posts."`
	URL         string       `json:"url,omitzero" only:"read" doc:"What to give the sender, if a public URL is set."`
	SecretCount int          `json:"secret_count,omitzero" only:"read" doc:"How many secrets are accepted."`
	Stats       WebhookStats `json:"stats" only:"read" doc:"Counts since the broker started."`
}

func (w *Webhook) info() WebhookInfo {
	return WebhookInfo{Spec: w.Shown(), Path: w.path(), URL: w.URL(), SecretCount: len(w.Secrets), Stats: w.tally.stats()}
}

// URL is the address that the sender is given, or "" if no public URL is set.
func (w *Webhook) URL() string { return w.Spec.URL(w.tenant.b.options.PublicURL, w.path()) }

func (w *Webhook) path() string { return hook.Path + place{w.tenant, w.Spec.Name}.String() }

func (t *tenant) newWebhook(record webhookRecord, old *hook.Hook) (w *Webhook, err error) {
	w = &Webhook{tenant: t, record: record, tally: &tally{}}
	if w.Hook, err = hook.Compile(record.Spec, old); err != nil {
		return nil, err
	}
	w.record.Spec = w.Spec
	w.ledger = queue.Definition{ID: record.ID, Name: hook.Path + record.Name, Shard: shard.Of(place{t, record.Name + unroutedSuffix}.String())}
	w.ledger.Settings, err = queue.Compile(queue.Defaults())
	return w, err
}

// stored returns nil for a webhook that is.
func (w *Webhook) stored() *webhookRecord {
	if w == nil {
		return nil
	}
	return &w.record
}

func (c *change) readWebhook(key string, stored []byte) error {
	at := c.b.placeOfKey(key)
	if c.webhooks[at] = nil; stored == nil {
		return nil
	}
	var record webhookRecord
	if err := json.Unmarshal(stored, &record); err != nil {
		return err
	}
	w, err := at.tenant.newWebhook(record, nil)
	if err != nil {
		return err
	}
	if old, _ := at.tenant.findWebhook(at.name); old != nil && old.record.ID == record.ID {
		w.tally = old.tally
	}
	c.webhooks[at] = w
	return nil
}

func (t *tenant) findWebhook(name string) (*Webhook, error) {
	t.b.mu.RLock()
	defer t.b.mu.RUnlock()
	if w := t.webhooks[name]; w != nil {
		return w, nil
	}
	return nil, noSuchWebhook(name)
}

func noSuchWebhook(name string) error {
	return message.Errorf(message.NotFound, "there is no webhook named %.200q", name)
}

// Webhook returns a webhook to whoever receives its requests, and must verify them.
// A tenant's is named tenant/name.
func (g *Gateway) Webhook(qualified string) (*Webhook, error) {
	tenant, name := access.Unqualify(qualified)
	if t := g.current.Load().tenants.find(tenant); t != nil {
		if w, err := t.findWebhook(name); err == nil {
			return w, nil
		}
	}
	return nil, noSuchWebhook(qualified)
}

// Webhooks lists the webhooks by name, for an admin.
func (c *Caller) Webhooks() ([]WebhookInfo, error) {
	if err := c.standing().needAdmin("list webhooks"); err != nil {
		return nil, err
	}
	c.b.mu.RLock()
	infos := make([]WebhookInfo, 0, len(c.tenant().webhooks))
	for _, w := range c.tenant().webhooks {
		infos = append(infos, w.info())
	}
	c.b.mu.RUnlock()
	slices.SortFunc(infos, func(a, b WebhookInfo) int { return strings.Compare(a.Name, b.Name) })
	return infos, c.tenant().addPeersTallies(infos)
}

// Webhook returns one webhook, to an admin.
func (c *Caller) Webhook(name string) (WebhookInfo, error) {
	if err := c.standing().needAdmin("see webhooks"); err != nil {
		return WebhookInfo{}, err
	}
	w, err := c.tenant().findWebhook(name)
	if err != nil {
		return WebhookInfo{}, err
	}
	infos := []WebhookInfo{w.info()}
	err = c.tenant().addPeersTallies(infos)
	return infos[0], err
}

// PutWebhook makes or replaces a webhook. One that exists keeps the event ids
// that it has seen, and its secrets unless spec has others.
func (c *Caller) PutWebhook(spec hook.Spec, mode PutMode) (info WebhookInfo, created bool, err error) {
	err = c.manageWebhooks(func(ch *change) error {
		old, _ := c.tenant().findWebhook(spec.Name)
		created = old == nil
		if err := mode.check(!created, "webhook", spec.Name); err != nil {
			return err
		}
		info, err = ch.putWebhook(spec, old != nil && old.record.Declared)
		return err
	})
	return info, created, err
}

// PatchWebhook lets edit change the settings of a webhook that exists.
func (c *Caller) PatchWebhook(name string, edit func(*hook.Spec) error) (info WebhookInfo, err error) {
	err = c.manageWebhooks(func(ch *change) error {
		old, err := c.tenant().findWebhook(name)
		if err != nil {
			return err
		}
		spec := old.Shown()
		if err := edit(&spec); err != nil {
			return err
		}
		spec.Name = name
		info, err = ch.putWebhook(spec, old.record.Declared)
		return err
	})
	return info, err
}

// DeleteWebhook removes a webhook and the event ids that it has seen. Its queues stay.
func (c *Caller) DeleteWebhook(name string) error {
	return c.manageWebhooks(func(ch *change) error {
		_, err := c.tenant().findWebhook(name)
		ch.webhooks[place{ch.t, name}] = nil
		return err
	})
}

func (c *Caller) manageWebhooks(edit func(*change) error) error {
	return c.manage(func(ch *change) error {
		if err := c.standing().needAdmin("change webhooks"); err != nil {
			return err
		}
		return edit(ch)
	})
}

func (c *change) putWebhook(spec hook.Spec, declared bool) (WebhookInfo, error) {
	if strings.HasPrefix(spec.Name+unroutedSuffix, temporaryPrefix) {
		return WebhookInfo{}, message.BadField("name", "its queue %s would start with %s, which is kept for temporary queues", spec.Name+unroutedSuffix, temporaryPrefix)
	}
	old, _ := c.t.findWebhook(spec.Name)
	if old == nil {
		old = &Webhook{record: webhookRecord{ID: queue.ID(c.b.engine.NewID())}, tally: &tally{}}
	}
	w, err := c.t.newWebhook(webhookRecord{old.record.ID, declared, spec}, old.Hook)
	if err != nil {
		return WebhookInfo{}, err
	}
	w.tally = old.tally
	if !reflect.DeepEqual(w.record, old.record) {
		c.webhooks[place{c.t, spec.Name}] = w
	}
	return w.info(), nil
}

func (c *change) declareWebhooks(d Declared) error {
	seen := map[string]bool{}
	for i, spec := range d.Webhooks {
		err := errTwice
		if !seen[spec.Name] {
			err = c.at(spec.Name, func(c *change, name string) error {
				bare := spec
				bare.Name = name
				_, err := c.putWebhook(bare, true)
				return err
			})
		}
		if err != nil {
			return &DeclarationError{"webhooks", i, spec.Name, err}
		}
		seen[spec.Name] = true
	}
	c.b.mu.RLock()
	defer c.b.mu.RUnlock()
	for _, t := range c.b.tenants.list() {
		for name, w := range t.webhooks {
			if at := (place{t, name}); w.record.Declared && !seen[at.String()] && !d.Partial {
				c.webhooks[at] = nil
			}
		}
	}
	return nil
}

// installWebhooks is for one who holds the catalogue's lock.
func (c *change) installWebhooks() {
	for at, w := range c.webhooks {
		if old := at.tenant.webhooks[at.name]; old != nil && (w == nil || w.record.ID != old.record.ID) {
			delete(at.tenant.webhooks, at.name)
			c.b.engine.Drop(old.ledger.ID)
		}
		if w != nil {
			c.b.engine.Define(w.ledger)
			at.tenant.webhooks[at.name] = w
		}
	}
}
