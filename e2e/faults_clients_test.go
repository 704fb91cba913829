package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	mqtt5 "github.com/eclipse/paho.golang/packets"
)

// stormClient picks a node anew for each connection, as a load balancer would.
type stormClient struct {
	name string
	// test ends even the resends.
	test   context.Context
	ledger *ledger
	random *rand.Rand
	// mqtt and http are the nodes' addresses.
	mqtt, http []string
	pace       time.Duration
}

const stormBackoff = 50 * time.Millisecond

// patience varies, so that some clients outwait a failover and others give up and resend.
func (c *stormClient) patience() time.Duration {
	return []time.Duration{1500 * time.Millisecond, 5 * time.Second, 20 * time.Second}[c.random.IntN(3)]
}

func (c *stormClient) dial(v5, persistent bool) (conn *stormConn, resumed bool) {
	conn, resumed, err := dialStorm(c.mqtt[c.random.IntN(len(c.mqtt))], c.name, v5, persistent, c.patience())
	if err != nil {
		time.Sleep(stormBackoff)
	}
	return conn, resumed
}

var stormHTTP = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Second}}

// post returns the status, or 0 if there was no answer.
func (c *stormClient) post(path, body string, header http.Header, answer any) int {
	ctx, cancel := context.WithTimeout(c.test, c.patience())
	defer cancel()
	// Hiding the body's type keeps net/http from resending it.
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.http[c.random.IntN(len(c.http))]+path, io.MultiReader(strings.NewReader(body)))
	if header != nil {
		request.Header = header
	}
	response, err := stormHTTP.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if json.NewDecoder(response.Body).Decode(answer) != nil {
		return 0
	}
	if status := response.StatusCode; status != http.StatusOK && status != http.StatusTooManyRequests && status != http.StatusServiceUnavailable {
		c.ledger.find("%s: POST %s had status %d at %s", c.name, path, status, timeOfDay(time.Now()))
	}
	return response.StatusCode
}

// stormPublisher counts up on its topic.
type stormPublisher struct {
	topic    string
	overHTTP bool
	v5       bool
	qos      byte
	// withID gives each message an id by which a resend is known, as QoS 2 does by itself.
	withID bool
	retain bool
}

// resends is false for those that may be refused, whose resends could be taken out of order.
func (p stormPublisher) resends() bool { return !strings.HasPrefix(p.topic, tightTopics) }

func (p stormPublisher) run(ctx context.Context, c *stormClient) {
	if p.overHTTP {
		for ; ctx.Err() == nil; time.Sleep(c.pace) {
			p.postOne(c, c.ledger.next(p.topic))
		}
		return
	}
	var open []*stormExchange
	for hasSession := false; ctx.Err() == nil || len(open) > 0 && c.test.Err() == nil; {
		conn, resumed := c.dial(p.v5, p.qos == 2)
		if conn == nil {
			continue
		}
		if hasSession && !resumed {
			c.ledger.find("lost: the session of %s, at %s", c.name, timeOfDay(time.Now()))
		}
		hasSession = p.qos == 2
		open = p.publishOn(ctx, c, conn, open)
		conn.Close()
		if !p.resends() {
			open = nil
		}
	}
}

func (p stormPublisher) postOne(c *stormClient, n int) {
	header := http.Header{}
	if p.withID {
		header.Set("Idempotency-Key", strconv.Itoa(n))
	}
	for ; c.test.Err() == nil; time.Sleep(stormBackoff) {
		switch status := c.post("/v1/topics/"+p.topic, strconv.Itoa(n), header, new(struct{})); {
		case status == http.StatusOK:
			c.ledger.acked(p.topic, n)
			return
		case p.resends() && !p.withID:
			c.ledger.resent(p.topic, n)
		case p.resends():
		case status == http.StatusTooManyRequests:
			c.ledger.refused(p.topic, n)
			return
		default:
			return
		}
	}
}

// stormExchange is a publish that has not had its last answer.
type stormExchange struct {
	n              int
	sent, received bool
}

func (x *stormExchange) id() uint16 { return uint16(x.n%100 + 1) }

// publishOn sends in bursts, and returns what is still open when the connection ends.
func (p stormPublisher) publishOn(ctx context.Context, c *stormClient, conn *stormConn, open []*stormExchange) []*stormExchange {
	const burst, quotaExceeded = 4, 0x97
	for wait := c.patience(); ; time.Sleep(c.pace) {
		for fresh := len(open) == 0; fresh && len(open) < burst && ctx.Err() == nil; {
			open = append(open, &stormExchange{n: c.ledger.next(p.topic)})
		}
		if len(open) == 0 {
			return nil
		}
		for _, x := range open {
			p.send(c, conn, x)
		}
		for len(open) > 0 {
			answer, err := conn.read(time.Now().Add(wait))
			if err != nil {
				return open
			}
			at := slices.IndexFunc(open, func(x *stormExchange) bool { return x.id() == answer.id })
			if at < 0 {
				c.ledger.find("%s got %+v, which answers nothing", c.name, answer)
				return open
			}
			switch x := open[at]; {
			case answer.kind == mqtt5.PUBCOMP:
			case answer.reason == quotaExceeded:
				c.ledger.refused(p.topic, x.n)
			case answer.reason >= 0x80: // It may or may not be stored.
			case answer.kind == mqtt5.PUBREC:
				c.ledger.acked(p.topic, x.n)
				x.received = true
				p.send(c, conn, x)
				continue
			default:
				c.ledger.acked(p.topic, x.n)
			}
			open = slices.Delete(open, at, at+1)
		}
	}
}

func (p stormPublisher) send(c *stormClient, conn *stormConn, x *stormExchange) {
	if x.received {
		conn.send(stormPacket{kind: mqtt5.PUBREL, id: x.id()})
		return
	}
	packet := stormPacket{kind: mqtt5.PUBLISH, id: x.id(), qos: p.qos, dup: x.sent, retain: p.retain, topic: p.topic, payload: strconv.Itoa(x.n)}
	if p.withID {
		packet.messageID = packet.payload
	} else if x.sent && p.qos == 1 {
		c.ledger.resent(p.topic, x.n)
	}
	x.sent = true
	conn.send(packet)
}

// stormConsumer takes from a queue, or is the persistent session.
type stormConsumer struct {
	queue    string
	overHTTP bool
	v5       bool
	// restless leaves now and then with messages open.
	restless bool
	// work is how long it holds a message.
	work time.Duration
}

func (s stormConsumer) run(ctx context.Context, c *stormClient, subscribed func()) {
	if s.overHTTP {
		for subscribed(); ctx.Err() == nil; {
			s.poll(c)
		}
		return
	}
	persistent, unreleased := s.queue == stormSession, map[uint16]bool{}
	for hasSession := false; ctx.Err() == nil; {
		conn, resumed := c.dial(s.v5, persistent)
		if conn == nil {
			continue
		}
		if hasSession && !resumed {
			c.ledger.find("lost: the session of %s, at %s", c.name, timeOfDay(time.Now()))
		}
		switch {
		case !persistent:
			conn.send(stormPacket{kind: mqtt5.SUBSCRIBE, id: 1, qos: 1, topic: "$queue/" + s.queue})
		case !hasSession:
			conn.send(stormPacket{kind: mqtt5.SUBSCRIBE, id: 1, qos: 2, topic: stormTopics + "#"})
		}
		s.consumeOn(ctx, c, conn, unreleased, func() {
			hasSession = persistent
			subscribed()
		})
	}
}

func (s stormConsumer) consumeOn(ctx context.Context, c *stormClient, conn *stormConn, unreleased map[uint16]bool, subscribed func()) {
	type task struct {
		due     time.Time
		settled func()
		answer  stormPacket
	}
	h := &holder{name: fmt.Sprintf("%s on %s", c.name, conn.RemoteAddr())}
	tasks := make(chan task, 1<<16)
	var worker sync.WaitGroup
	worker.Go(func() {
		for t := range tasks {
			time.Sleep(time.Until(t.due))
			t.settled()
			conn.send(t.answer)
		}
	})
	defer worker.Wait()
	defer close(tasks)
	defer conn.Close()
	defer c.ledger.lose(s.queue, h)
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var leaves time.Time
	if s.restless {
		leaves = time.Now().Add(time.Second + time.Duration(c.random.Int64N(int64(8*time.Second))))
	}
	for {
		p, err := conn.read(leaves)
		t := task{time.Now().Add(s.work), func() {}, stormPacket{kind: mqtt5.PUBACK, id: p.id}}
		switch {
		case err != nil || p.reason >= 0x80:
			return
		case p.kind == mqtt5.SUBACK:
			subscribed()
			continue
		case p.kind == mqtt5.PUBREL:
			delete(unreleased, p.id)
			t.answer.kind = mqtt5.PUBCOMP
		case p.qos == 2:
			if !unreleased[p.id] {
				c.ledger.delivered(s.queue, nil, p.topic, p.payload)
			}
			unreleased[p.id], t.answer.kind = true, mqtt5.PUBREC
		default:
			t.settled = c.ledger.delivered(s.queue, h, p.topic, p.payload)
		}
		tasks <- t
	}
}

// poll receives at one node and settles at another.
func (s stormConsumer) poll(c *stormClient) {
	var got struct {
		Messages []struct{ Receipt, Topic, Payload string }
	}
	path := "/v1/queues/" + s.queue
	if c.post(path+"/receive", `{"max": 50, "wait": "500ms", "ack_timeout": "2s"}`, nil, &got) != http.StatusOK || len(got.Messages) == 0 {
		time.Sleep(stormBackoff)
		return
	}
	h := &holder{name: c.name}
	var receipts []string
	var settled []func()
	for _, m := range got.Messages {
		receipts, settled = append(receipts, m.Receipt), append(settled, c.ledger.delivered(s.queue, h, m.Topic, m.Payload))
	}
	time.Sleep(s.work)
	for _, settle := range settled {
		settle()
	}
	acks, _ := json.Marshal(map[string][]string{"ack": receipts})
	var answer struct{ Stale []string }
	if c.post(path+"/settle", string(acks), nil, &answer) != http.StatusOK || len(answer.Stale) > 0 {
		c.ledger.lose(s.queue, h)
	}
}
