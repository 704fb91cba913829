package gateway

import (
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

// The catalogue's tables hold JSON, by name or tenant/name.
var (
	usersTable  = spool.Name{Key: "users"}
	queuesTable = spool.Name{Key: "queues"}
)

// catalogue is the users, the bridges and, with the maps of each [tenant], the named queues
// and webhooks. Only a [change] writes it.
type catalogue struct {
	mu        sync.RWMutex
	users     map[string]*account
	usersByID map[uint64]*account
	// tokens are by digest.
	tokens     map[string]*account
	queuesByID map[queue.ID]*route
	bridges    map[place]*bridgeSpec
	// siteID is nil until the first declaration.
	siteID atomic.Pointer[string]
	// restoreID is that of the restore from which the spool's contents descend, or 0. It is set at the load.
	restoreID uint64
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
	Automatic   bool `json:"automatic,omitempty"`
	MadeByAdmin bool `json:"made_by_admin,omitempty"`
	// Journal marks a queue that keeps another's arrivals for a standby, and Journals are those of this one, in its shard.
	Journal  bool       `json:"journal,omitempty"`
	Journals []queue.ID `json:"journals,omitempty"`
	// Node, unless 0, has the connection that the queue is temporary for.
	Node   uint64       `json:"node_id,omitempty"`
	Config queue.Config `json:"config"`

	tenant   *tenant
	settings *queue.Settings
	// holder is that connection, on its own node.
	holder *Client
}

func (s *queueSpec) definition() queue.Definition {
	return queue.Definition{ID: s.ID, Name: s.Name, Shard: s.Shard, Settings: s.settings, Tenant: s.tenant.holdings, Temporary: s.temporary(), Journal: s.Journal}
}

func (s *queueSpec) temporary() bool { return s.Node != 0 }

func (s *queueSpec) at() shard.Place { return shard.Place{Queue: s.ID, Shard: s.Shard} }

func (s *queueSpec) place() place { return place{s.tenant, s.Name} }

// route is a queue as topics lead to it.
type route struct {
	spec atomic.Pointer[queueSpec]
}

func (c *catalogue) initCatalogue() {
	c.users, c.usersByID = map[string]*account{}, map[uint64]*account{}
	c.tokens, c.queuesByID = map[string]*account{}, map[queue.ID]*route{}
	c.bridges = map[place]*bridgeSpec{}
}

func (c *change) readUser(name string, stored []byte) error {
	if c.users[name] = nil; stored == nil {
		return nil
	}
	c.users[name] = &userSpec{}
	return json.Unmarshal(stored, c.users[name])
}

func (c *change) readQueue(key string, stored []byte) (err error) {
	at := c.b.placeOfKey(key)
	if c.queues[at] = nil; stored == nil {
		return nil
	}
	spec := &queueSpec{tenant: at.tenant, Config: queue.Defaults()}
	spec.Config.Alerts = queue.Thresholds{} // one that is left out is off
	if err := json.Unmarshal(stored, spec); err != nil {
		return err
	}
	if old := at.tenant.findQueue(at.name); old != nil && old.ID == spec.ID {
		spec.holder = old.holder
	}
	c.queues[at] = spec
	spec.settings, err = queue.Compile(spec.Config)
	return err
}

// installQueue puts a stored change to work; a nil spec removes the queue.
func (t *tenant) installQueue(name string, spec *queueSpec) {
	b, r := t.b, t.queues[name]
	if old := r.load(); old != nil && (spec == nil || spec.ID != old.ID) {
		t.reroute(r, old.settings.Filters, nil)
		delete(t.queues, name)
		delete(b.queuesByID, old.ID)
		b.engine.Drop(old.ID)
		r = nil
	}
	if spec == nil {
		return
	}
	var before topics.Set
	if r == nil {
		r = &route{}
	} else {
		before = r.spec.Load().settings.Filters
	}
	b.engine.Define(spec.definition())
	r.spec.Store(spec)
	t.queues[name], b.queuesByID[spec.ID] = r, r
	t.reroute(r, before, spec.settings.Filters)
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

// queueSpecs lists the named queues of every tenant.
func (b *broker) queueSpecs() []*queueSpec {
	b.mu.RLock()
	defer b.mu.RUnlock()
	specs := make([]*queueSpec, 0, len(b.queuesByID))
	for _, r := range b.queuesByID {
		specs = append(specs, r.load())
	}
	return specs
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
