package gateway

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/gateway/shard"
)

// binding is a client as a consumer of one queue.
type binding struct {
	client   *Client
	consumer *Consumer
	source   outbox.Source
	stopped  atomic.Bool
}

// bindingKey has no subscription for the session's own queue.
type bindingKey struct {
	sub  *subscription
	from outbox.Origin
}

// Deliver implements [queue.Sink].
func (k *binding) Deliver(deliveries []queue.Delivery) {
	if !k.client.box.Hold(&k.source, slices.Clone(deliveries)) {
		k.client.caller.giveBack(deliveries)
	}
}

// Unbound implements [queue.Sink]. MQTT can say so only by ending the connection.
func (k *binding) Unbound(reason error) {
	if !k.stopped.Load() {
		k.client.peer.End(reason)
	}
}

func (k *binding) stop() {
	k.stopped.Store(true)
	k.consumer.Stop()
}

type binder func(queue.ConsumerOptions, queue.Sink) (*Consumer, error)

// binderOf binds to a queue that has no name, and so no permission.
func (c *Client) binderOf(at shard.Place) binder {
	return func(options queue.ConsumerOptions, sink queue.Sink) (*Consumer, error) {
		return c.caller.b.bind(at, options, sink)
	}
}

// bind makes a binding, unless the client has it.
func (c *Client) bind(key bindingKey, terms outbox.Terms, bind binder) (err error) {
	if c.bindings[key] != nil {
		return nil
	}
	k := &binding{client: c, source: outbox.Source{From: key.from, Terms: terms}}
	if k.consumer, err = bind(queue.ConsumerOptions{Name: c.session.id, Window: c.window}, k); err != nil {
		return err
	}
	if c.bindings == nil {
		c.bindings = map[bindingKey]*binding{}
	}
	c.bindings[key] = k
	return nil
}

// attach binds the client to whatever a $share or $queue subscription means
// now. One that joined a group before a queue took its name is bound to both,
// so that what the group holds is still delivered.
func (c *Client) attach(sub *subscription) error {
	t, terms := c.session.tenant, sub.loadTerms()
	if sub.name == "" {
		return nil
	}
	if sub.group != nil || sub.shared() && t.findQueue(sub.name) == nil {
		if sub.selectorText != "" && t.findQueue(sub.name) == nil {
			return errSelectorNeedsQueue
		}
		if err := c.caller.standing().checkGroup(sub.filter); err != nil {
			return err
		}
		if sub.group == nil {
			sub.join()
		}
		if err := c.bind(bindingKey{sub, outbox.Group}, terms, c.binderOf(sub.group.Place)); err != nil || t.findQueue(sub.name) == nil {
			return err
		}
	}
	return c.bind(bindingKey{sub, outbox.Named}, terms, func(options queue.ConsumerOptions, sink queue.Sink) (_ *Consumer, err error) {
		if options.AutoAck = terms.QoS() == 0; sub.shared() {
			options.Filter = &sub.filter
		}
		if options.Selector, err = selector.Parse(sub.selectorText); err != nil {
			return nil, err
		}
		if !sub.shared() && t.findQueue(sub.name) == nil {
			if err := c.createQueue(sub.name, options); err != nil {
				return nil, err
			}
		}
		return c.caller.bind(sub.name, c, options, sink)
	})
}

// detach stops a subscription's deliveries.
func (c *Client) detach(sub *subscription) {
	if sub.name == "" {
		return
	}
	for _, from := range []outbox.Origin{outbox.Group, outbox.Named} {
		if k := c.bindings[bindingKey{sub, from}]; k != nil {
			delete(c.bindings, bindingKey{sub, from})
			k.stop()
			c.caller.giveBack(c.box.Withdraw(&k.source))
			c.stopped = append(c.stopped, k)
		}
	}
	const mostKept = 64
	if len(c.stopped) > mostKept { // a queue forgets a stopped consumer that has nothing open
		unsettled := c.peer.Unsettled()
		c.stopped = slices.DeleteFunc(c.stopped, func(k *binding) bool { return !unsettled[k.consumer.binding.Consumer] })
	}
}

func (c *Client) unbindAll(lost bool) {
	var shards shard.Set
	for _, k := range c.bindings {
		k.stop()
		shards |= shard.Only(k.consumer.binding.Shard)
	}
	if shards != 0 {
		c.caller.b.node.SyncWith(shards) // so that all that was delivered is in the box
	}
	for _, k := range c.bindings {
		c.caller.giveBack(c.box.Withdraw(&k.source))
		k.consumer.Unbind(lost)
	}
	for _, k := range c.stopped {
		k.consumer.Unbind(lost)
	}
}

// maxTemporaries is how many temporary queues one connection may make.
const maxTemporaries = 100

// createQueue makes the queue that a $queue subscription names.
func (c *Client) createQueue(name string, consumer queue.ConsumerOptions) error {
	t, s := c.session.tenant, c.caller.standing()
	temporary := strings.HasPrefix(name, temporaryPrefix)
	var made *queueSpec
	err := c.caller.manage(func(ch *change) error {
		switch {
		case ch.queue(name) != nil:
			return nil
		case !temporary && (consumer.AutoAck || consumer.Selector != nil):
			return message.Errorf(message.NotFound, "there is no queue named %s, and a new one would refuse QoS 0 and selectors; create it first", name)
		case !temporary:
			return ch.editQueue(s, name, func(config queue.Config) (queue.Config, error) { return config, nil })
		case len(c.temporary) == maxTemporaries:
			return message.Errorf(message.QuotaExceeded, "a connection may make %d temporary queues", maxTemporaries)
		}
		if err := t.checkRoomForQueue(); err != nil {
			return err
		}
		made = t.newQueueSpec(name)
		made.holder, made.Node, made.OwnerID, made.Config.Owner = c, t.b.node.ID(), s.spec.ID, s.spec.Name
		made.Config.Durable, made.Config.DeadQueue, made.Config.AllowQoS0 = false, queue.NoDeadQueue, true
		made.Config.Quota = t.b.sessions.sessionSettings.Quota
		ch.queues[made.place()] = made
		return made.compile()
	})
	if err == nil && made != nil {
		c.temporary = append(c.temporary, made)
	}
	return err
}

func (c *Client) dropTemporaries() error {
	if len(c.temporary) == 0 {
		return nil
	}
	for _, sub := range c.session.subscriptions {
		if sub.temporary() {
			c.caller.b.forget(c.session, sub)
		}
	}
	return c.session.tenant.manage(func(ch *change) error {
		for _, spec := range c.temporary {
			_ = ch.deleteQueue(spec, true) // somebody may have deleted it already
		}
		return nil
	})
}

// dropEphemeral deletes the temporary queues of nodes that have left and, after
// a restart of the whole broker, the other queues that are not durable.
func (b *broker) dropEphemeral(restarted bool) error {
	ended := func() (specs []*queueSpec) {
		return slices.DeleteFunc(b.queueSpecs(), func(spec *queueSpec) bool {
			if spec.temporary() {
				return b.isMember(spec.Node)
			}
			return spec.Config.Durable || !restarted
		})
	}
	if len(ended()) == 0 {
		return nil
	}
	return b.tenant("").manage(func(c *change) error {
		for _, spec := range ended() {
			c.queues[spec.place()], c.force = nil, true
		}
		return nil
	})
}
