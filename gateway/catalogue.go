package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

// The catalogue's tables hold JSON, by name or tenant/name.
var (
	usersTable  = spool.Name{Key: "users"}
	queuesTable = spool.Name{Key: "queues"}
)

// catalogue is the users and, with the maps of each [tenant], the named queues
// and webhooks. Only a [change] writes it.
type catalogue struct {
	mu        sync.RWMutex
	users     map[string]*account
	usersByID map[uint64]*account
	// tokens are by digest.
	tokens     map[string]*account
	queuesByID map[queue.ID]*route
	// anyone is the account of every caller in open mode, and otherwise nil.
	anyone *account
}

// userSpec is a user as stored. It never changes.
type userSpec struct {
	access.User
	// Declared says that the config file defined the user, and so may remove it.
	Declared bool `json:"declared,omitempty"`
}

// queueSpec is a named queue as stored. It never changes.
type queueSpec struct {
	ID    queue.ID    `json:"id"`
	Name  string      `json:"name"`
	Shard spool.Shard `json:"shard"`
	// OwnerID decides who owns the queue; the name in Config may have passed to another user.
	OwnerID uint64 `json:"owner_id,omitempty"`
	// DeadID is the queue that dead_queue meant when its author's rights were checked.
	DeadID queue.ID `json:"dead_id,omitempty"`
	// DeadAuthor, unless 0, is the user whose rights let dead_queue be named.
	DeadAuthor uint64 `json:"dead_author_id,omitempty"`
	// Grants are the widenings that depend on users' rights.
	Grants []grant `json:"grants,omitempty"`
	// Automatic marks a dead message queue that was made on first need.
	Automatic   bool         `json:"automatic,omitempty"`
	MadeByAdmin bool         `json:"made_by_admin,omitempty"`
	Config      queue.Config `json:"config"`

	tenant   *tenant
	settings *queue.Settings
	// holder is the connection that a temporary queue ends with.
	holder *Client
}

func (s *queueSpec) definition() queue.Definition {
	return queue.Definition{ID: s.ID, Name: s.Name, Shard: s.Shard, Settings: s.settings, Tenant: s.tenant.holdings, Temporary: s.holder != nil}
}

func (s *queueSpec) place() place { return place{s.tenant, s.Name} }

// route is a queue as topics lead to it.
type route struct {
	spec atomic.Pointer[queueSpec]
}

func (b *broker) loadCatalogue(ctx context.Context) (queues []queue.Definition, err error) {
	b.users, b.usersByID = map[string]*account{}, map[uint64]*account{}
	b.tokens, b.queuesByID = map[string]*account{}, map[queue.ID]*route{}
	err = b.options.Spool.Each(ctx, usersTable, func(name string, stored []byte) error {
		spec := &userSpec{}
		if err := json.Unmarshal(stored, spec); err != nil {
			return fmt.Errorf("the stored user %q: %w", name, err)
		}
		b.installUser(name, spec)
		return nil
	})
	if err != nil {
		return nil, err
	}
	b.updateOpenMode()
	err = b.options.Spool.Each(ctx, queuesTable, func(name string, stored []byte) error {
		spec := &queueSpec{tenant: b.placeOfKey(name).tenant, Config: queue.Defaults()}
		spec.Config.Alerts = queue.Thresholds{} // one that is left out is off
		err := json.Unmarshal(stored, spec)
		if err == nil {
			spec.settings, err = queue.Compile(spec.Config)
		}
		if err != nil {
			return fmt.Errorf("the stored queue %q: %w", name, err)
		}
		spec.tenant.installQueue(spec.Name, spec)
		queues = append(queues, spec.definition())
		return nil
	})
	return queues, err
}

// installQueue puts a stored change to work; a nil spec removes the queue.
func (t *tenant) installQueue(name string, spec *queueSpec) {
	b, r := t.b, t.queues[name]
	var before, after topics.Set
	if r == nil {
		r = &route{}
	} else {
		before = r.spec.Load().settings.Filters
	}
	if spec == nil {
		delete(t.queues, name)
		delete(b.queuesByID, r.spec.Load().ID)
	} else {
		r.spec.Store(spec)
		t.queues[name], b.queuesByID[spec.ID], after = r, r, spec.settings.Filters
	}
	t.reroute(r, before, after)
}

// reroute changes a queue's filters while traffic flows. Throughout, a topic
// that both sets take still reaches it, and one that neither takes never does.
func (t *tenant) reroute(r *route, before, after topics.Set) {
	kept := make(map[string]bool, len(after))
	for _, excluding := range []bool{true, false} {
		for _, f := range after {
			if f.Excludes() == excluding {
				kept[f.String()] = true
				t.routes.Add(f, r)
			}
		}
	}
	for _, excluding := range []bool{false, true} {
		for _, f := range before {
			if f.Excludes() == excluding && !kept[f.String()] {
				t.routes.Remove(f, r)
			}
		}
	}
}

func (t *tenant) findQueue(name string) *queueSpec {
	t.b.mu.RLock()
	defer t.b.mu.RUnlock()
	return t.queues[name].load()
}

func (b *broker) queueByID(id queue.ID) *queueSpec {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.queuesByID[id].load()
}

func (r *route) load() *queueSpec {
	if r == nil {
		return nil
	}
	return r.spec.Load()
}

func (b *broker) findUser(name string) *account {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.users[name]
}

// accountByID returns nil for a user who is gone. Id 0 is anyone in open mode.
func (b *broker) accountByID(id uint64) *account {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if id == 0 {
		return b.anyone
	}
	return b.usersByID[id]
}
