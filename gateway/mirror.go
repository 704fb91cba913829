package gateway

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway/backup"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/retained"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// Every node holds the catalogue, the stored sessions and the retained topics in
// memory. A record reaches it by one path, at the start or from another node.

// host is the broker as its node sees it.
type host struct{ *broker }

// catalogueTables are in shard 0, and each reads its records into a change.
var catalogueTables = map[spool.Name]func(c *change, key string, stored []byte) error{
	tenantsTable: (*change).readTenant, usersTable: (*change).readUser, queuesTable: (*change).readQueue, webhooksTable: (*change).readWebhook,
	bridgesTable: (*change).readBridge, siteTable: (*change).readSite,
}

// Load implements [cluster.Host].
func (h host) Load(ctx context.Context) (err error) {
	c := h.tenant("").newChange()
	load := func(table spool.Name) {
		if err != nil {
			return
		}
		err = h.options.Spool.Each(ctx, table, func(key string, stored []byte) (err error) {
			if table.Key == retained.Table {
				if stored, err = retained.Gist(stored); err != nil {
					return fmt.Errorf("the retained message %.200q: %w", key, err)
				}
			}
			return h.mirror(c, shard.Record{Table: table, Key: key, Value: stored}, true)
		})
	}
	load(backup.MarkTable)
	for table := range catalogueTables {
		load(table)
	}
	if load(subjectsTable); err == nil {
		c.install()
	}
	// A subscription's walk through the retained messages takes in those that are there before it.
	for _, key := range []string{retained.Table, sessionsTable, subscriptionsTable, marksTable} {
		for s := range shard.Every.All() {
			load(spool.Name{Shard: s, Key: key})
		}
	}
	return err
}

// Apply implements [cluster.Host].
func (h host) Apply(entries []shard.Entry) error {
	c := h.tenant("").newChange()
	for _, e := range entries {
		if err := h.mirror(c, e.Record, false); err != nil {
			return err
		}
	}
	if !c.empty() {
		h.managing.Lock()
		defer h.managing.Unlock()
		c.install()
	}
	return nil
}

// mirror takes in one record. Those of the catalogue gather in c.
func (b *broker) mirror(c *change, r shard.Record, loading bool) (err error) {
	switch key := strings.Clone(r.Key); r.Table.Key {
	case retained.Table:
		b.noteRetained(key, r.Value)
	case sessionsTable:
		err = b.readSession(key, r.Value, loading)
	case subscriptionsTable:
		err = b.readItem(key, r.Value, b.readSubscription)
	case marksTable:
		if loading {
			err = b.readItem(key, r.Value, (*session).readMark)
		}
	case backup.MarkTable.Key:
		err = b.readRestore(r.Value, loading)
	case subjectsTable.Key:
		err = b.readSubject(key, r.Value)
	default:
		if read := catalogueTables[r.Table]; read != nil {
			err = read(c, key, r.Value)
		}
	}
	if err != nil {
		return fmt.Errorf("the record %.200q of the table %s: %w", r.Key, r.Table.Key, err)
	}
	return nil
}

func (b *broker) noteRetained(key string, gist []byte) {
	name, topic, _ := strings.Cut(key, "/")
	b.tenant(name).retained.Apply(topic, gist)
}

// Tenant implements [cluster.Host].
func (h host) Tenant(name string) *queue.Tenant { return h.tenant(name).holdings }

// Reshuffled implements [cluster.Host].
func (h host) Reshuffled() {
	h.placePushes()
	h.placeBridges()
}
