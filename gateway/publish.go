package gateway

import (
	"cmp"
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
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
	// Message passes to the gateway, which sets its ID and PublishedAt. A
	// [Client] may leave it nil, to change a mark or only to be answered in turn.
	Message *message.Message
	// Unheard says that the sender cannot be told of a refusal, so a full
	// queue goes without the message and the others still get it.
	Unheard bool
	// Repeat says that the sender has sent it before.
	Repeat bool
	// Ref and Weight are the sender's own.
	Ref    uint32
	Weight int
	// Err is the refusal. The sender may set it, to have it reported in its turn.
	Err error

	call  shard.Publish
	first [1]shard.Target
	event *shard.Event
	// mark, unless 0, is opened or closed with the publication.
	mark  Mark
	opens bool
	// order is an opened mark's place, and subscribed the sessions' count when the targets were found.
	order, subscribed uint64
	ack               *queue.Receipt
	// retains says that the retained set awaits the outcome, and heard that live subscribers got the message.
	retains, heard bool
}

// SetMark has a persistent session open or close a QoS 2 exchange in the same
// commit as a [Client]'s publication and, unless it is nil, the ack of a delivery.
func (p *Publication) SetMark(mark Mark, open bool, ack *queue.Receipt) {
	p.mark, p.opens, p.ack = mark, open, ack
}

// ID is the stored message's: for a duplicate, that of the first.
func (p *Publication) ID() message.ID { return cmp.Or(p.call.Original, p.Message.ID) }

// Duplicate reports whether every queue had the message already.
func (p *Publication) Duplicate() bool { return p.call.Original != message.ID{} }

func (p *Publication) unrouted() bool {
	return len(p.call.Targets) == 0 && p.event == nil && !p.heard && !p.retains
}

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
	// Unbroken publishers are as Answered ones, but nothing after a refusal is admitted.
	Unbroken
	// Patient publishers are bridges, which must keep their order. They wait for room
	// for as long as it takes, and nothing after a publish that was too fast is admitted.
	Patient
)

var manners = [...]shard.Manner{
	Answered:    {Hold: publishPatience},
	Connected:   {Hold: shard.Forever},
	Unrefusable: {Hold: shard.Forever, Patience: publishPatience, StopAtRefusal: true},
	Unbroken:    {Hold: publishPatience, StopAtRefusal: true},
	Patient:     {Hold: shard.Forever, Patience: shard.Forever},
}

// Publisher is an ordered line of publications from one caller.
type Publisher struct {
	caller *Caller
	tenant *tenant
	// client is nil unless the line is an MQTT connection's.
	client *Client
	manner Manner
	stream cluster.Line
	done   func([]*Publication)
	// avoids, unless 0, is a queue that its topics do not lead to.
	avoids queue.ID
	// throttled says that a Patient line has been too fast.
	throttled bool

	mu   sync.Mutex
	line []*Publication
	// unfinished also counts those that have left the line, until done has had them.
	unfinished int
	finished   sync.Cond
	// stopped says that the engine refuses whatever follows.
	stopped bool
	lagging map[*outbox.Box]struct{}
	// crowded is a node that its live messages wait to be sent to.
	crowded *cluster.Peer
	// trailing is nil on a connection's line.
	trailing *trailing
}

// NewPublisher starts a line. done gets each publication in order, once it is
// stored or refused, perhaps before Publish returns. It must not block, wait
// for the gateway or keep the slice.
func (c *Caller) NewPublisher(manner Manner, done func([]*Publication)) *Publisher {
	p := &Publisher{caller: c, tenant: c.tenant(), manner: manner, done: done}
	p.finished.L = &p.mu
	p.stream.Open(c.b.node, manners[manner], p.finish)
	return p
}

// Publish submits publications, and keeps them but not the slice. It never
// waits, so the sender must bound what it has outstanding. One goroutine at a
// time may call it. If it fails, done is not called for these.
func (p *Publisher) Publish(publications []*Publication) error {
	b, s, now := p.caller.b, p.caller.standing(), time.Now().UnixNano()
	a, needsEngine := audiences.Get().(*audience), false
	defer audiences.Put(a)
	a.routed = ""
	for _, pub := range publications {
		pub.call = shard.Publish{Err: pub.Err, Tenant: p.tenant.holdings, Targets: pub.first[:0]}
		call := &pub.call
		if call.Unheard = pub.Unheard; pub.Err == nil && pub.Message != nil {
			pub.Message.PublishedAt = now
			b.tracer.Sample(pub.Message)
			call.Err = p.prepare(s, pub, a)
		}
		if pub.event != nil {
			pub.aimEvent(b.node.Shared())
			needsEngine = true
		}
		if pub.mark != 0 && p.client.session.queue != 0 {
			p.prepareMark(pub)
		}
		needsEngine = needsEngine || call.Err != nil || len(call.Targets)+len(call.Records) > 0 || pub.retains
	}
	p.mu.Lock()
	if !needsEngine && p.unfinished == 0 && !p.stopped && b.engine.Ready() {
		p.mu.Unlock()
		p.completeAtOnce(publications, a)
		return nil
	}
	defer p.mu.Unlock()
	calls := make([]*shard.Publish, len(publications))
	for i, pub := range publications {
		calls[i] = &pub.call
	}
	if !p.stream.Publish(calls) {
		return shard.ErrUnavailable
	}
	p.line, p.unfinished = append(p.line, publications...), p.unfinished+len(publications)
	return nil
}

// Abandon says that the sender is gone: what would have to wait for room is refused.
func (p *Publisher) Abandon() { p.stream.Abandon() }

// Drain abandons the line, and waits until done has had every publication.
func (p *Publisher) Drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unfinished > 0 {
		p.Abandon()
	}
	for p.unfinished > 0 {
		p.finished.Wait()
	}
}

// awaitBriefly waits for the retained messages under way, but not for long, since one may be waiting for room.
func (p *Publisher) awaitBriefly() {
	for since := time.Now(); time.Since(since) < 3*time.Second; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		retains := slices.ContainsFunc(p.line, func(pub *Publication) bool { return pub.retains })
		if p.mu.Unlock(); !retains {
			return
		}
	}
}

// Awaits reports whether a publication with this Ref is under way.
func (p *Publisher) Awaits(ref uint32) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.line, func(pub *Publication) bool { return pub.Ref == ref })
}

// checkPublication says why s may not publish m. If m's topic names a queue,
// it returns that, and leaves m as the queue should get it.
func (t *tenant) checkPublication(s *standing, m *message.Message) (direct *queueSpec, err error) {
	if err := topics.ValidateTopic(m.Topic); err != nil {
		return nil, message.BadField("topic", "%v", err)
	}
	if err := t.b.options.Limits.checkMessage(m); err != nil && s != operator {
		return nil, err
	}
	if limit := t.b.options.MaxMessageSize; int64(len(m.Payload)) > limit {
		return nil, message.Errorf(message.TooLarge, "the payload has %d bytes, and --max-message-size is %d", len(m.Payload), limit)
	}
	if address, ok := strings.CutPrefix(m.Topic, QueuePrefix); ok {
		name, topic, _ := strings.Cut(address, "/")
		if direct = t.findQueue(name); direct == nil {
			return nil, noSuchQueue(name)
		}
		m.Topic, m.Retain = cmp.Or(topic, name), false
		return direct, cmp.Or(s.checkSender(direct), s.checkImpersonation(m.Topic))
	}
	return nil, s.checkPublisher(m.Topic)
}

// prepare checks a publication and finds its queues.
func (p *Publisher) prepare(s *standing, pub *Publication, a *audience) error {
	t, m, call := p.tenant, pub.Message, &pub.call
	address := m.Topic
	direct, err := t.checkPublication(s, m)
	if err == nil {
		err = p.checkRate(s, pub)
	}
	if err != nil {
		return err
	}
	if call.Message = m; m.Client == "" {
		m.Client = cmp.Or(p.caller.client, s.spec.Name)
	}
	if m.DedupID != "" {
		call.Dedup = dedupKey(s.spec.ID, address, m.DedupID)
	}
	if call.Direct = direct != nil; call.Direct {
		if direct.settings.Selects(m) {
			call.Targets = direct.appendTargets(call.Targets)
		}
		return nil
	}
	if pub.retains = m.Retain; m.Retain {
		pub.subscribed, call.Retained = t.sessions.subscribed.Load(), t.retained.Begin(m)
	}
	p.findTargets(call, a)
	return nil
}

// dedupKey is short whatever the id's length, and the same id from another user or topic differs.
func dedupKey(user uint64, topic, id string) string {
	var scratch [256]byte
	sum := sha256.Sum256(message.AppendText(message.AppendText(message.AppendNumbers(scratch[:0], user), topic), id))
	return string(sum[:16])
}

// finish runs on the engine's loop, or whichever goroutine learned the outcome.
func (p *Publisher) finish(calls []*shard.Publish) {
	p.mu.Lock()
	done := p.line[:len(calls)]
	if p.line = p.line[len(calls):]; len(p.line) == 0 {
		p.line = nil
	}
	p.mu.Unlock()
	refused := false
	for _, pub := range done {
		if pub.Err = pub.call.Err; pub.Err != nil {
			refused = refused || !pub.Unheard
		}
		if len(pub.call.Records) > 0 {
			p.client.session.noteMark(pub)
		}
	}
	a := audiences.Get().(*audience)
	p.complete(done, a)
	audiences.Put(a)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = p.stopped || refused && p.manner == Unrefusable
	if p.unfinished -= len(done); p.unfinished == 0 {
		p.finished.Broadcast()
	}
}

// completeAtOnce serves publications that need nothing stored.
func (p *Publisher) completeAtOnce(publications []*Publication, a *audience) {
	id := message.ID{Node: rand.Uint32()}
	for i, pub := range publications {
		if m := pub.Message; m != nil {
			id.Stamp = uint64(m.PublishedAt) + uint64(i)
			m.ID = id
		}
	}
	p.complete(publications, a)
}

func (p *Publisher) complete(done []*Publication, a *audience) {
	p.fanOut(done, a)
	p.tenant.counters.count(done)
	p.caller.b.tracePublishes(done)
	p.done(done)
}
