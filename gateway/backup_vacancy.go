package gateway

import (
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/backup"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/retained"
	"github.com/sluice/sluice/spool"
)

func errOccupied(obstacle string) error {
	return message.Errorf(message.Conflict, "this broker has data, such as %s, and a restore never overwrites: "+
		"start one on a new --data folder or --redis-prefix, and restore there", obstacle)
}

// judge takes for data all that a start with this declaration would not make again.
func (d *Declared) judge() backup.Judge {
	remade := d.remade()
	return func(shard spool.Shard, op *spool.Op) string {
		table := spool.Name{Shard: shard, Key: op.In}
		switch {
		case op.Verb == spool.Append:
			return "messages"
		case op.In == retained.Table:
			return "retained messages"
		case op.In == subscriptionsTable || op.In == marksTable:
			return "persistent MQTT sessions"
		case catalogueTables[table] == nil || table == siteTable || remade[entry{table, op.Key}]:
			return ""
		}
		for _, flag := range gjson.GetManyBytes(op.Value, "declared", "automatic", "node_id") {
			if flag.Exists() { // The config file's, a dead message queue or a temporary one.
				return ""
			}
		}
		return fmt.Sprintf("the %s %.200q", strings.TrimSuffix(op.In, "s"), op.Key)
	}
}

// checkKeeps refuses a frame with a user, webhook or bridge that another config file declared, and that this one would remove.
func (d *Declared) checkKeeps(f backup.Frame) error {
	if d.Partial || f.Shard != usersTable.Shard {
		return nil
	}
	kept := d.remade()
	for _, op := range f.Ops {
		table := spool.Name{Shard: f.Shard, Key: op.In}
		if catalogueTables[table] != nil && !kept[entry{table, op.Key}] && gjson.GetBytes(op.Value, "declared").Bool() {
			return message.Errorf(message.Conflict, "this broker's config file lacks some of what the backup's declared, such as the %s %.200q, "+
				"and would remove that: restore to a broker with the former file, or with none", strings.TrimSuffix(op.In, "s"), op.Key)
		}
	}
	return nil
}

// entry is a record of the catalogue.
type entry struct {
	table spool.Name
	key   string
}

// remade lists what the declaration makes.
func (d *Declared) remade() map[entry]bool {
	remade := map[entry]bool{{usersTable, adminName}: d.AdminPassword != ""}
	for _, t := range d.Tenants {
		remade[entry{tenantsTable, t.Name}] = true
	}
	for _, u := range d.Users {
		remade[entry{usersTable, u.Name}] = true
		remade[entry{tenantsTable, u.Tenant}] = true
	}
	for _, w := range d.Webhooks {
		remade[entry{webhooksTable, w.Name}] = true
	}
	for _, q := range d.Queues {
		remade[entry{queuesTable, q.Name}] = true
	}
	for _, bridge := range d.Bridges {
		tenant, name := access.Unqualify(bridge.Name)
		remade[entry{bridgesTable, bridge.Name}] = true
		remade[entry{queuesTable, bridge.Name + bridgeSuffix}] = true
		for _, mirrored := range bridge.Mirror {
			remade[entry{queuesTable, access.Qualify(tenant, journalName(mirrored, name))}] = true
		}
	}
	return remade
}
