package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

// QueuePrefix starts the topics that name a queue: $queue/<queue>[/<topic>].
const QueuePrefix = "$queue/"

// publishPatience is how long a publisher that cannot be refused, or one that
// is held over HTTP, waits for room.
const publishPatience = 30 * time.Second

// Publication is one publish and, once it is done, its outcome.
type Publication struct {
	// Message passes to the gateway, which sets its ID and PublishedAt.
	Message *message.Message
	// Unheard says that the sender cannot be told of a refusal, so a full
	// queue goes without the message and the others still get it.
	Unheard bool
	// Ref is the sender's own.
	Ref uint32
	// Err is the refusal. The sender may set it, to have it reported in its turn.
	Err error

	call  shard.Publish
	first [1]shard.Target
}

// ID is the stored message's: for a duplicate, that of the first.
func (p *Publication) ID() message.ID { return cmp.Or(p.call.Original, p.Message.ID) }

// Duplicate reports whether every queue had the message already.
func (p *Publication) Duplicate() bool { return p.call.Original != message.ID{} }

// QueuesOf names the queues that hold a publication which is done.
func (c *Caller) QueuesOf(p *Publication) []string {
	names := make([]string, 0, len(p.call.Targets))
	for _, t := range p.call.Targets {
		if spec := c.b.queueByID(t.Queue); t.Holds && spec != nil {
			names = append(names, spec.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Manner says how a publisher learns that there is no room.
type Manner uint8

// The manners.
const (
	// Answered publishers are refused at once, or held for a while by overflow block.
	Answered Manner = iota
	// Connected publishers are refused at once, or held for as long as it takes.
	Connected
	// Unrefusable publishers have no negative ack. They wait for room, and
	// nothing after a refusal is admitted.
	Unrefusable
)

// Publisher is an ordered line of publications from one caller.
type Publisher struct {
	caller *Caller
	stream shard.Stream
	done   func([]*Publication)
	routes []*route

	mu   sync.Mutex
	line []*Publication
}

// NewPublisher starts a line. done gets each publication in order, once it is
// stored or refused. It must not block, wait for the gateway or keep the slice.
func (c *Caller) NewPublisher(manner Manner, done func([]*Publication)) *Publisher {
	p := &Publisher{caller: c, done: done}
	switch p.stream.Done = p.finish; manner {
	case Answered:
		p.stream.Hold = publishPatience
	case Connected:
		p.stream.Hold = shard.Forever
	case Unrefusable:
		p.stream.Hold, p.stream.Patience, p.stream.StopAtRefusal = shard.Forever, publishPatience, true
	}
	return p
}

// Publish submits publications, and keeps them but not the slice. It never
// waits, so the sender must bound what it has outstanding. One goroutine at a
// time may call it. If it fails, done is not called for these.
func (p *Publisher) Publish(publications []*Publication) error {
	b, s, now := p.caller.b, p.caller.standing(), time.Now().UnixNano()
	calls := make([]*shard.Publish, len(publications))
	for i, pub := range publications {
		pub.call = shard.Publish{Err: pub.Err, Targets: pub.first[:0]}
		if calls[i], pub.call.Unheard = &pub.call, pub.Unheard; pub.Err == nil {
			pub.Message.PublishedAt = now
			pub.call.Err = p.prepare(s, pub)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !b.engine.Publish(&p.stream, calls) {
		return shard.ErrUnavailable
	}
	p.line = append(p.line, publications...)
	return nil
}

// Abandon says that the sender is gone: what would have to wait for room is refused.
func (p *Publisher) Abandon() { p.caller.b.engine.Abandon(&p.stream) }

// prepare checks a publication and finds its queues.
func (p *Publisher) prepare(s *standing, pub *Publication) error {
	b, m, call := p.caller.b, pub.Message, &pub.call
	if err := topics.ValidateTopic(m.Topic); err != nil {
		return message.BadField("topic", "%v", err)
	}
	if limit := b.options.MaxMessageSize; int64(len(m.Payload)) > limit {
		return message.Errorf(message.TooLarge, "the payload has %d bytes, and --max-message-size is %d", len(m.Payload), limit)
	}
	if call.Message = m; m.Client == "" {
		m.Client = cmp.Or(p.caller.client, s.spec.Name)
	}
	if m.DedupID != "" {
		call.Dedup = dedupKey(s.spec.ID, m.Topic, m.DedupID)
	}
	if address, direct := strings.CutPrefix(m.Topic, QueuePrefix); direct {
		return b.aimAtQueue(s, call, address)
	}
	if s != operator && strings.HasPrefix(m.Topic, "$SYS/") {
		return message.Errorf(message.Forbidden, "only Sluice itself publishes under $SYS/")
	}
	if !s.CanPublish(m.Topic) {
		return message.Errorf(message.Forbidden, "user %q has no publish right that covers %.200q", s.spec.Name, m.Topic)
	}
	p.routes = b.routes.Match(m.Topic, p.routes[:0])
	for _, r := range p.routes {
		if spec := r.load(); spec.settings.Selects(m) {
			call.Targets = append(call.Targets, shard.Target{Queue: spec.ID})
		}
	}
	return nil
}

func (b *broker) aimAtQueue(s *standing, call *shard.Publish, address string) error {
	name, topic, _ := strings.Cut(address, "/")
	spec := b.findQueue(name)
	if spec == nil {
		return noSuchQueue(name)
	}
	if err := s.checkSender(spec); err != nil {
		return err
	}
	m := call.Message
	if m.Topic, m.Retain, call.Direct = cmp.Or(topic, name), false, true; spec.settings.Selects(m) {
		call.Targets = append(call.Targets, shard.Target{Queue: spec.ID})
	}
	return nil
}

// dedupKey is short whatever the id's length, and the same id from another user or topic differs.
func dedupKey(user uint64, topic, id string) string {
	var scratch [256]byte
	sum := sha256.Sum256(message.AppendText(message.AppendText(message.AppendNumbers(scratch[:0], user), topic), id))
	return string(sum[:16])
}

// finish runs on the engine's loop.
func (p *Publisher) finish(calls []*shard.Publish) {
	p.mu.Lock()
	done := p.line[:len(calls)]
	if p.line = p.line[len(calls):]; len(p.line) == 0 {
		p.line = nil
	}
	p.mu.Unlock()
	for _, pub := range done {
		pub.Err = pub.call.Err
	}
	p.caller.b.counters.count(done)
	p.done(done)
}

// Publish publishes in order, and returns once each publication is stored or
// has its Err. If ctx ends, it stops waiting for room.
func (c *Caller) Publish(ctx context.Context, publications ...*Publication) error {
	if !c.b.engine.Ready() {
		return shard.ErrUnavailable
	}
	if len(publications) == 0 {
		return nil
	}
	finished, left := make(chan struct{}), len(publications)
	p := c.NewPublisher(Answered, func(done []*Publication) {
		if left -= len(done); left == 0 {
			close(finished)
		}
	})
	if err := p.Publish(publications); err != nil {
		return err
	}
	select {
	case <-finished:
	case <-ctx.Done():
		p.Abandon()
		<-finished
	}
	return nil
}

// counters count publishes since the broker started.
type counters struct {
	published, unrouted, refused atomic.Int64
}

func (c *counters) count(done []*Publication) {
	var unrouted, refused int64
	for _, pub := range done {
		if pub.Err != nil {
			refused++
		} else if len(pub.call.Targets) == 0 {
			unrouted++
		}
	}
	c.published.Add(int64(len(done)) - refused)
	c.unrouted.Add(unrouted)
	c.refused.Add(refused)
}
