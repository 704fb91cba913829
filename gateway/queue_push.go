package gateway

import (
	"reflect"
	"sync"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outlet"
	"github.com/sluice/sluice/gateway/queue"
)

// pushes are the outlets of the queues that have a push setting.
type pushes struct {
	mu sync.Mutex
	// started is set once the config file is applied, so that nothing goes to a URL that it replaces.
	started bool
	running map[queue.ID]push
	// unfinished counts the outlets that are not done, stopped ones too.
	unfinished sync.WaitGroup
}

type push struct {
	to *endpoint.Endpoint
	*outlet.Outlet
}

func (b *broker) startPushes() {
	b.pushes.mu.Lock()
	b.pushes.started, b.pushes.running = b.options.Push != nil, map[queue.ID]push{}
	b.pushes.mu.Unlock()
	b.placePushes()
}

// placePushes runs here the pushes of the queues that are here.
func (b *broker) placePushes() { b.updatePushes(b.pushingQueues()) }

func (b *broker) pushingQueues() (pushing []queue.ID) {
	for _, spec := range b.queueSpecs() {
		if spec.Config.Push != nil {
			pushing = append(pushing, spec.ID)
		}
	}
	return pushing
}

// updatePushes makes the pushes of some queues match the catalogue. Once it
// returns, no request starts under former settings.
func (b *broker) updatePushes(queues []queue.ID) {
	p := &b.pushes
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.started {
		return
	}
	for _, id := range queues {
		spec, old := b.queueByID(id), p.running[id]
		if spec != nil && !b.node.Owns(spec.Shard) {
			spec = nil
		}
		if spec != nil && reflect.DeepEqual(spec.settings.Endpoint, old.to) {
			continue
		}
		if old.Outlet != nil {
			old.Stop()
			delete(p.running, id)
		}
		if spec != nil && spec.Config.Push != nil {
			to := spec.settings.Endpoint
			next := outlet.New(outlet.Options{
				Node: b.node, Log: b.log, Tracer: b.tracer, OnAlert: b.alerts.note,
				Queue: spec.definition(), User: brokerUser, Sender: b.options.Push(spec.Name, to), Concurrency: to.Concurrency,
				Held: b.hold.reason(), Lifted: b.hold.lifted,
			})
			p.running[id] = push{to, next}
			p.unfinished.Go(func() { next.Run(old.Outlet) })
		}
	}
}

// stopPushes gives the open requests a moment to finish, if the engine still runs.
func (b *broker) stopPushes() {
	p := &b.pushes
	p.mu.Lock()
	p.started = false
	for _, running := range p.running {
		running.Stop()
	}
	p.mu.Unlock()
	p.unfinished.Wait()
}

func (b *broker) pushStats() map[queue.ID]*queue.SenderStats {
	b.pushes.mu.Lock()
	defer b.pushes.mu.Unlock()
	stats := make(map[queue.ID]*queue.SenderStats, len(b.pushes.running))
	for id, running := range b.pushes.running {
		stats[id] = running.Stats()
	}
	return stats
}

// editBesidePush runs an edit on settings as users see them, and then puts the
// push's secrets back. So nobody can test a guess at one by writing it.
func (s *standing) editBesidePush(config queue.Config, edit func(queue.Config) (queue.Config, error)) (queue.Config, error) {
	stored, shown := config.Push, config.Push.Redacted(s.operates())
	config.Push = shown
	config, err := edit(config)
	if err != nil || reflect.DeepEqual(config.Push, shown) {
		config.Push = stored
		return config, err
	}
	if err := s.needOperator("set, change or remove a queue's push"); err != nil || config.Push == nil {
		return config, err
	}
	if config.Push, err = config.Push.Restored(stored); err != nil {
		return config, message.BadField("push", "%v", err)
	}
	return config, nil
}
