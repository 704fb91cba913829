package cluster

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// What every message passes through is encoded by hand, in the fields of the stored form.

// sentinels are the errors that keep their identity across a link.
var sentinels = []error{nil, shard.ErrMoved, shard.ErrSealed, shard.ErrNoFallback}

func appendError(b []byte, err error) []byte {
	if i := slices.Index(sentinels, err); i >= 0 {
		return message.AppendNumbers(b, i)
	}
	known, ok := errors.AsType[*message.Error](err)
	if !ok {
		known = &message.Error{Code: message.Internal}
	}
	return message.AppendText(message.AppendText(message.AppendText(message.AppendNumbers(b, len(sentinels)), known.Code), err.Error()), known.Field)
}

func readError(f *message.Fields) error {
	if i := f.Uint(); i < uint64(len(sentinels)) {
		return sentinels[i]
	}
	return &message.Error{Code: message.Code(ownText(f)), Detail: ownText(f), Field: ownText(f)}
}

// ownText reads text that may outlast its frame.
func ownText(f *message.Fields) string { return strings.Clone(f.Text()) }

func flags(set ...bool) (bits uint64) {
	for i, on := range set {
		if on {
			bits |= 1 << i
		}
	}
	return bits
}

func readFlags(f *message.Fields, into ...*bool) {
	bits := f.Uint()
	for i, flag := range into {
		*flag = bits>>i&1 != 0
	}
}

func appendID(b []byte, id message.ID) []byte {
	return message.AppendNumbers(b, id.Stamp, uint64(id.Node))
}

func readID(f *message.Fields) message.ID { return message.ID{Stamp: f.Uint(), Node: uint32(f.Uint())} }

func appendPlace(b []byte, at shard.Place) []byte {
	return message.AppendNumbers(b, uint64(at.Queue), uint64(at.Shard))
}

func readShard(f *message.Fields) spool.Shard { return spool.Shard(f.Uint() % spool.Shards) }

func readPlace(f *message.Fields) shard.Place {
	return shard.Place{Queue: queue.ID(f.Uint()), Shard: readShard(f)}
}

func appendRecord(b []byte, r shard.Record) []byte {
	return message.AppendText(message.AppendText(message.AppendText(message.AppendNumbers(b, int(r.Table.Shard)), r.Table.Key), r.Key), r.Value)
}

func readRecord(f *message.Fields) shard.Record {
	return shard.Record{Table: spool.Name{Shard: readShard(f), Key: f.Text()}, Key: f.Text(), Value: f.Optional()}
}

// errRefusedBefore stands for a refusal that the publisher's node has made and knows.
var errRefusedBefore = message.Errorf(message.Invalid, "refused")

func appendPublishes(b []byte, publishes []*shard.Publish) []byte {
	b = message.AppendNumbers(b, len(publishes))
	for _, p := range publishes {
		b = appendPublish(b, p)
	}
	return b
}

func appendPublish(b []byte, p *shard.Publish) []byte {
	b = message.AppendNumbers(b, flags(p.Err != nil, p.Unheard, p.Message != nil, p.Retained != nil, p.Ack != nil, p.Event != nil, p.Moved, p.Promised, p.Direct))
	if p.Err != nil {
		return b
	}
	b = message.AppendText(message.AppendText(b, p.Tenant.Title()), p.Dedup)
	b = message.AppendNumbers(b, p.Ticket, uint64(p.DedupWindow), uint64(len(p.Targets)))
	for _, t := range p.Targets {
		b = message.AppendText(appendPlace(b, t.Place), t.Tag)
	}
	b = message.AppendNumbers(b, len(p.Records))
	for _, r := range p.Records {
		b = appendRecord(b, r)
	}
	if m := p.Message; m != nil {
		b = m.Append(message.AppendNumbers(b, m.Delay))
	}
	if r := p.Retained; r != nil {
		b = message.AppendNumbers(message.AppendText(appendRecord(b, r.Record), r.Gist), r.Footprint, r.Replaces)
	}
	if r := p.Ack; r != nil {
		b = message.AppendNumbers(b, uint64(r.Queue), uint64(r.Consumer), r.Seq, uint64(r.Attempt))
	}
	if e := p.Event; e != nil {
		b = message.AppendNumbers(message.AppendText(appendPlace(b, e.Ledger), e.Key), uint64(e.Window), flags(e.Stored), uint64(len(e.Fallback)))
		for _, t := range e.Fallback {
			b = appendPlace(b, t.Place)
		}
	}
	return b
}

// arrival is a publish that was read, in one allocation with what most need.
type arrival struct {
	shard.Publish
	first [1]shard.Target
}

// readPublishes copies whatever a queue may keep, so that it holds no frame alive.
func (n *Node) readPublishes(f *message.Fields) []*shard.Publish {
	arrivals := make([]arrival, f.Count())
	publishes := make([]*shard.Publish, len(arrivals))
	for i := range arrivals {
		publishes[i] = &arrivals[i].Publish
		publishes[i].Targets = arrivals[i].first[:0]
		n.readPublish(f, publishes[i])
	}
	return publishes
}

func (n *Node) readPublish(f *message.Fields, p *shard.Publish) {
	var refused, hasMessage, retains, acks, isEvent bool
	if readFlags(f, &refused, &p.Unheard, &hasMessage, &retains, &acks, &isEvent, &p.Moved, &p.Promised, &p.Direct); refused {
		p.Err = errRefusedBefore
		return
	}
	if tenant := f.Text(); tenant != "" {
		p.Tenant = n.options.Host.Tenant(tenant)
	}
	p.Dedup, p.Ticket, p.DedupWindow = ownText(f), f.Uint(), time.Duration(f.Int())
	for range f.Count() {
		p.Targets = append(p.Targets, shard.Target{Place: readPlace(f), Tag: ownText(f)})
	}
	for range f.Count() {
		p.Records = append(p.Records, readRecord(f))
	}
	if hasMessage {
		p.Message = &message.Message{Delay: time.Duration(f.Int())}
		p.Message.ReadCopy(f)
	}
	if retains {
		p.Retained = &shard.Retained{Record: readRecord(f), Gist: bytes.Clone(f.Optional()), Footprint: f.Int(), Replaces: f.Int()}
	}
	if acks {
		p.Ack = &queue.Receipt{Queue: queue.ID(f.Uint()), Consumer: queue.ConsumerID(f.Uint()), Seq: f.Uint(), Attempt: uint32(f.Uint())}
	}
	if isEvent {
		p.Event = &shard.Event{Ledger: readPlace(f), Key: ownText(f), Window: time.Duration(f.Int())}
		readFlags(f, &p.Event.Stored)
		for range f.Count() {
			p.Event.Fallback = append(p.Event.Fallback, shard.Target{Place: readPlace(f)})
		}
	}
}

// appendOutcome appends what an engine has set in a publish.
func appendOutcome(b []byte, p *shard.Publish) []byte {
	if b = appendError(b, p.Err); p.Err != nil {
		return b
	}
	b = message.AppendNumbers(appendID(b, p.Original), flags(p.Retained != nil), uint64(len(p.Targets)))
	for _, t := range p.Targets {
		b = message.AppendNumbers(b, flags(t.Holds))
	}
	return b
}

func readOutcome(f *message.Fields, p *shard.Publish) {
	if err := readError(f); err != nil {
		if p.Err == nil {
			p.Err = err
		}
		return
	}
	var retained bool
	p.Original = readID(f)
	if readFlags(f, &retained); !retained {
		p.Retained = nil
	}
	count := f.Count()
	if count > len(p.Targets) && p.Event != nil {
		p.Targets = append(p.Targets, p.Event.Fallback...)
	}
	p.Targets = p.Targets[:min(count, len(p.Targets))]
	for i := range p.Targets {
		readFlags(f, &p.Targets[i].Holds)
	}
}

func appendDeliveries(b []byte, deliveries []queue.Delivery) []byte {
	b = message.AppendNumbers(b, len(deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		b = message.AppendNumbers(b, d.Receipt.Seq, uint64(d.Receipt.Attempt), uint64(d.Log), uint64(d.ExpiresAt), uint64(d.Partition+1), uint64(d.Ordinal))
		b = d.Message.Append(message.AppendText(message.AppendText(b, d.Key), d.Tag))
	}
	return b
}

// readDeliveries leaves the messages in their frame, since they are soon written and forgotten.
func readDeliveries(f *message.Fields, to shard.Binding) []queue.Delivery {
	deliveries := make([]queue.Delivery, f.Count())
	messages := make([]message.Message, len(deliveries))
	for i := range deliveries {
		deliveries[i] = queue.Delivery{
			Receipt: queue.Receipt{Queue: to.Queue, Consumer: to.Consumer, Seq: f.Uint(), Attempt: uint32(f.Uint())},
			Log:     uint32(f.Uint()), ExpiresAt: f.Int(), Partition: int32(f.Uint()) - 1, Ordinal: uint16(f.Uint()),
			Key: f.Text(), Tag: f.Text(), Message: &messages[i],
		}
		if messages[i].Read(f); len(messages[i].Payload) >= message.SharedBytes {
			d := &deliveries[i]
			d.Key, d.Tag = strings.Clone(d.Key), strings.Clone(d.Tag)
		}
	}
	return deliveries
}

func appendBinding(b []byte, binding shard.Binding) []byte {
	return message.AppendNumbers(appendPlace(b, binding.Place), binding.Consumer)
}

func readBinding(f *message.Fields) shard.Binding {
	return shard.Binding{Place: readPlace(f), Consumer: queue.ConsumerID(f.Uint())}
}

func appendWord(b []byte, w shard.Word) []byte {
	b = message.AppendNumbers(appendBinding(b, w.Binding), flags(w.Stop, w.Unbind, w.Lost), uint64(w.Window), uint64(len(w.Settlements)))
	for _, s := range w.Settlements {
		b = message.AppendText(message.AppendNumbers(b, s.Receipt.Seq, uint64(s.Receipt.Attempt), uint64(s.Outcome), uint64(s.RetryAfter)), s.Reason)
	}
	return b
}

func readWord(f *message.Fields) shard.Word {
	w := shard.Word{Binding: readBinding(f)}
	readFlags(f, &w.Stop, &w.Unbind, &w.Lost)
	w.Window = int(f.Int())
	w.Settlements = make([]queue.Settlement, f.Count())
	for i := range w.Settlements {
		w.Settlements[i] = queue.Settlement{
			Receipt: queue.Receipt{Queue: w.Queue, Consumer: w.Consumer, Seq: f.Uint(), Attempt: uint32(f.Uint())},
			Outcome: queue.Outcome(f.Uint()), RetryAfter: time.Duration(f.Int()), Reason: ownText(f),
		}
	}
	return w
}
