package gateway

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
	"github.com/sluice/sluice/spool"
)

var bridgesTable = spool.Name{Key: "bridges"}

// bridgeSpec is a bridge as stored, password included. It never changes.
type bridgeSpec struct {
	ID queue.ID `json:"id"`
	// Declared says that the config file defined the bridge, and so may remove it.
	Declared bool `json:"declared,omitempty"`
	// Former are subscriptions that its session at the other broker may still have.
	Former []string `json:"former_in,omitempty"`
	remote.Spec

	tenant *tenant
	plan   *remote.Plan
}

func (s *bridgeSpec) place() place { return place{s.tenant, s.Name} }

// BridgeInfo is a bridge as operators see it.
type BridgeInfo struct {
	remote.Spec
	Queue string       `json:"queue,omitzero" only:"read" doc:"The queue that holds what has yet to go out."`
	Stats remote.Stats `json:"stats" only:"read" doc:"Its state, and counts since it last started."`
}

func (c *change) readBridge(key string, stored []byte) (err error) {
	at := c.b.placeOfKey(key)
	if c.bridges[at] = nil; stored == nil {
		return nil
	}
	spec := &bridgeSpec{tenant: at.tenant}
	if err := json.Unmarshal(stored, spec); err != nil {
		return err
	}
	c.bridges[at] = spec
	spec.plan, err = remote.Compile(spec.Spec, nil)
	return err
}

// installBridges is for one who holds the catalogue's lock.
func (c *change) installBridges() {
	for at, spec := range c.bridges {
		if spec == nil {
			delete(c.b.bridges, at)
		} else {
			c.b.bridges[at] = spec
		}
	}
}

// bridgeSpecs returns every tenant's.
func (b *broker) bridgeSpecs() map[place]*bridgeSpec {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return maps.Clone(b.bridges)
}

func (t *tenant) findBridge(name string) (*bridgeSpec, error) {
	t.b.mu.RLock()
	defer t.b.mu.RUnlock()
	if spec := t.b.bridges[place{t, name}]; spec != nil {
		return spec, nil
	}
	return nil, message.Errorf(message.NotFound, "there is no bridge named %.200q", name)
}

// listBridges returns a tenant's by name.
func (t *tenant) listBridges() []*bridgeSpec {
	specs := slices.SortedFunc(maps.Values(t.b.bridgeSpecs()), func(a, b *bridgeSpec) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(specs, func(spec *bridgeSpec) bool { return spec.tenant != t })
}

func (b *broker) describeBridges(specs []*bridgeSpec) ([]BridgeInfo, error) {
	ids, infos := make([]queue.ID, len(specs)), make([]BridgeInfo, len(specs))
	for i, spec := range specs {
		ids[i] = spec.ID
	}
	byNode, err := b.calls.bridges.Everywhere(ids)
	for i, spec := range specs {
		infos[i] = BridgeInfo{Spec: spec.plan.Shown(), Queue: spec.outQueue(), Stats: remote.Stats{State: remote.Connecting}}
		for _, running := range byNode {
			if stats, ok := running[spec.ID]; ok {
				infos[i].Stats = stats
			}
		}
	}
	return infos, err
}

// Bridges lists the bridges by name, for an operator.
func (c *Caller) Bridges() ([]BridgeInfo, error) {
	if err := c.standing().needOperator("list bridges"); err != nil {
		return nil, err
	}
	return c.b.describeBridges(c.tenant().listBridges())
}

// Bridge returns one bridge, to an operator.
func (c *Caller) Bridge(name string) (BridgeInfo, error) {
	if err := c.standing().needOperator("see bridges"); err != nil {
		return BridgeInfo{}, err
	}
	spec, err := c.tenant().findBridge(name)
	if err != nil {
		return BridgeInfo{}, err
	}
	infos, err := c.b.describeBridges([]*bridgeSpec{spec})
	return infos[0], err
}

// PutBridge makes or replaces a bridge. One that exists keeps what waits in its queue.
func (c *Caller) PutBridge(given remote.Spec, mode PutMode) (info BridgeInfo, created bool, err error) {
	err = c.manageBridges(func(ch *change) error {
		old, _ := c.tenant().findBridge(given.Name)
		created = old == nil
		if err := mode.check(!created, "bridge", given.Name); err != nil {
			return err
		}
		return ch.putBridge(given, old != nil && old.Declared)
	})
	if err == nil {
		info, err = c.Bridge(given.Name)
	}
	return info, created, err
}

// PatchBridge lets edit change the settings of a bridge that exists.
func (c *Caller) PatchBridge(name string, edit func(*remote.Spec) error) (BridgeInfo, error) {
	err := c.manageBridges(func(ch *change) error {
		old, err := c.tenant().findBridge(name)
		if err != nil {
			return err
		}
		given := old.plan.Shown()
		if err := edit(&given); err != nil {
			return err
		}
		given.Name = name
		return ch.putBridge(given, old.Declared)
	})
	if err != nil {
		return BridgeInfo{}, err
	}
	return c.Bridge(name)
}

// DeleteBridge removes a bridge. Its queues stay, and take nothing more.
func (c *Caller) DeleteBridge(name string) error {
	return c.manageBridges(func(ch *change) error {
		old, err := c.tenant().findBridge(name)
		if err != nil {
			return err
		}
		return ch.replaceBridge(old, nil)
	})
}

func (c *Caller) manageBridges(edit func(*change) error) error {
	if err := c.standing().needOperator("change bridges"); err != nil {
		return err
	}
	return c.manage(edit)
}

func (c *change) putBridge(given remote.Spec, declared bool) (err error) {
	old, _ := c.t.findBridge(given.Name)
	spec := &bridgeSpec{ID: queue.ID(c.b.engine.NewID()), Declared: declared, tenant: c.t}
	var before *remote.Plan
	if old != nil {
		spec.ID, before = old.ID, old.plan
	}
	if spec.plan, err = remote.Compile(given, before); err != nil {
		return err
	}
	if _, err := spec.plan.TLS(); err != nil {
		return err
	}
	if spec.Spec = spec.plan.Spec; old != nil {
		spec.Former = spec.plan.Without(slices.Concat(old.Former, before.Asks))
	}
	if reflect.DeepEqual(spec.stored(), old.stored()) {
		return nil
	}
	return c.replaceBridge(old, spec)
}

// stored returns nil for a bridge that is.
func (s *bridgeSpec) stored() *bridgeSpec {
	if s == nil {
		return nil
	}
	return &bridgeSpec{ID: s.ID, Declared: s.Declared, Former: s.Former, Spec: s.Spec}
}

func (c *change) declareBridges(d Declared) error {
	seen := map[string]bool{}
	for _, given := range d.Bridges {
		seen[given.Name] = true
	}
	for at, old := range c.b.bridgeSpecs() {
		if old.Declared && !seen[at.String()] && !d.Partial {
			if err := c.in(at.tenant).replaceBridge(old, nil); err != nil {
				return err
			}
		}
	}
	for i, given := range d.Bridges {
		err := errTwice
		if seen[given.Name] {
			err = c.at(given.Name, func(c *change, name string) error {
				bare := given
				bare.Name = name
				return c.putBridge(bare, true)
			})
		}
		if err != nil {
			return &DeclarationError{"bridges", i, given.Name, err}
		}
		delete(seen, given.Name)
	}
	return nil
}
