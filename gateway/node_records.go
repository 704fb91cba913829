package gateway

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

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
func (h host) Load(ctx context.Context) error {
	c := h.tenant("").newChange()
	for _, table := range slices.Concat([]spool.Name{backup.MarkTable}, slices.Collect(maps.Keys(catalogueTables)), []spool.Name{subjectsTable}) {
		if err := h.loadTables(ctx, c, table); err != nil {
			return err
		}
	}
	c.install()
	// A subscription's walk through the retained messages takes in those that are there before it.
	for _, key := range []string{retained.Table, sessionsTable, subscriptionsTable, marksTable} {
		var tables []spool.Name
		for s := range shard.Every.All() {
			tables = append(tables, spool.Name{Shard: s, Key: key})
		}
		if err := h.loadTables(ctx, c, tables...); err != nil {
			return err
		}
	}
	return nil
}

// loadTables reads a few at once, since on a busy Redis each round trip waits for a sync.
func (h host) loadTables(ctx context.Context, c *change, tables ...spool.Name) error {
	const atOnce = 4
	var reading sync.Mutex
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(atOnce)
	for _, table := range tables {
		reads.Go(func() error {
			return h.options.Spool.Each(ctx, table, func(key string, stored []byte) (err error) {
				if table.Key == retained.Table {
					if stored, err = retained.Gist(stored); err != nil {
						return fmt.Errorf("the retained message %.200q: %w", key, err)
					}
				}
				reading.Lock()
				defer reading.Unlock()
				return h.readRecord(c, shard.Record{Table: table, Key: key, Value: stored}, true)
			})
		})
	}
	return reads.Wait()
}

// Apply implements [cluster.Host].
func (h host) Apply(entries []shard.Entry) error {
	c := h.tenant("").newChange()
	for _, e := range entries {
		if err := h.readRecord(c, e.Record, false); err != nil {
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

// readRecord takes in one record. Those of the catalogue gather in c.
func (b *broker) readRecord(c *change, r shard.Record, loading bool) (err error) {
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
		err = b.readRestore(key, r.Value, loading)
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
