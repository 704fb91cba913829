package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
)

// toolkit is one of the MQTT clients that people use, behind the calls that the scenarios need.
type toolkit struct {
	name  string
	mqtt5 bool
	// acksFirst: the client acks before it shows a message, so what two of them show has no common order.
	acksFirst bool
	// connect gives a connection that puts whatever arrives in the journal.
	connect func(b *broker, who party, into *journal) (link, error)
}

var (
	mosquittoKit = toolkit{name: "mosquitto", mqtt5: true, acksFirst: true, connect: connectMosquitto}
	paho5Kit     = toolkit{name: "paho.golang", mqtt5: true, connect: connectPaho5}
	paho3Kit     = toolkit{name: "paho.mqtt.golang", connect: connectPaho3}
)

// party is who connects.
type party struct {
	id, user, password string
	// property, as NAME=VALUE, goes on every publish over MQTT 5.
	property string
}

// link is one connection, at QoS 1.
type link interface {
	// send returns once the broker has acknowledged every payload.
	send(topic string, payloads ...string) error
	subscribe(filter string) error
	// freeze makes the client take and ack nothing until thaw, as if its work were slow.
	freeze()
	thaw()
	// cut ends the connection without a word, and leave with a DISCONNECT.
	cut()
	leave()
}

// pahoLink is what the two Paho clients have in common. Both ack when their handler returns.
type pahoLink struct {
	socket net.Conn
	id     string
	into   *journal
	gate   sync.RWMutex
	frozen atomic.Bool
	// ctx ends with the connection.
	ctx context.Context
	end context.CancelFunc
}

func dialPaho(b *broker, who party, into *journal) (*pahoLink, error) {
	socket, err := net.Dial("tcp", b.mqtt)
	if err != nil {
		return nil, err
	}
	l := &pahoLink{socket: socket, id: who.id, into: into}
	l.ctx, l.end = context.WithCancel(b.t.Context())
	context.AfterFunc(l.ctx, l.cut)
	return l, nil
}

func (l *pahoLink) handle(topic string, payload []byte, redelivered bool) {
	l.gate.RLock()
	defer l.gate.RUnlock()
	l.into.add(arrival{l.id, topic, string(payload), redelivered})
}

func (l *pahoLink) freeze() {
	l.gate.Lock()
	l.frozen.Store(true)
}

func (l *pahoLink) thaw() {
	if l.frozen.Swap(false) {
		l.gate.Unlock()
	}
}

func (l *pahoLink) cut() {
	l.socket.Close()
	l.end()
	l.thaw()
}

// lost is closed when the connection ends.
func (l *pahoLink) lost() <-chan struct{} { return l.ctx.Done() }

type paho5Link struct {
	*pahoLink
	client     *paho.Client
	properties paho.UserProperties
}

func connectPaho5(b *broker, who party, into *journal) (link, error) {
	base, err := dialPaho(b, who, into)
	if err != nil {
		return nil, err
	}
	l := &paho5Link{pahoLink: base}
	if name, value, ok := strings.Cut(who.property, "="); ok {
		l.properties.Add(name, value)
	}
	l.client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(l.socket), PacketTimeout: patience,
		OnClientError: func(error) { l.end() }, OnServerDisconnect: func(*paho.Disconnect) { l.end() },
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			l.handle(r.Packet.Topic, r.Packet.Payload, r.Packet.Duplicate())
			return true, nil
		}},
	})
	_, err = l.client.Connect(l.ctx, &paho.Connect{
		ClientID: who.id, CleanStart: true,
		Username: who.user, UsernameFlag: who.user != "", Password: []byte(who.password), PasswordFlag: who.user != "",
	})
	return l, err
}

func (l *paho5Link) send(topic string, payloads ...string) error {
	for _, payload := range payloads {
		answer, err := l.client.Publish(l.ctx, &paho.Publish{
			Topic: topic, QoS: 1, Payload: []byte(payload), Properties: &paho.PublishProperties{User: l.properties},
		})
		if answer != nil && answer.ReasonCode != 0 {
			return publishRefusal(answer.ReasonCode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// publishRefusal is the reason code of a PUBACK.
type publishRefusal byte

const (
	refusedForRights publishRefusal = 0x87
	refusedForQuota  publishRefusal = 0x97
)

func (r publishRefusal) Error() string { return fmt.Sprintf("refused with code %#x", byte(r)) }

func (l *paho5Link) subscribe(filter string) error {
	answer, err := l.client.Subscribe(l.ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
	if answer != nil && answer.Reasons[0] != 1 {
		return errSubscriptionRefused
	}
	return err
}

var errSubscriptionRefused = errors.New("the subscription was refused")

func (l *paho5Link) leave() {
	_ = l.client.Disconnect(&paho.Disconnect{}) // It may be gone already.
	l.cut()
}

type paho3Link struct {
	*pahoLink
	client paho3.Client
}

func connectPaho3(b *broker, who party, into *journal) (link, error) {
	base, err := dialPaho(b, who, into)
	if err != nil {
		return nil, err
	}
	l := &paho3Link{pahoLink: base}
	quiet := slog.New(slog.DiscardHandler) // its own formats several lines for each message, and drops them
	l.client = paho3.NewClient(paho3.NewClientOptions().AddBroker("tcp://" + b.mqtt).SetProtocolVersion(4).
		SetClientID(who.id).SetUsername(who.user).SetPassword(who.password).SetAutoReconnect(false).SetKeepAlive(0).
		SetLogger(quiet).SetStore(paho3.NewMemoryStoreEx(quiet)).
		SetCustomOpenConnectionFn(func(*url.URL, paho3.ClientOptions) (net.Conn, error) { return l.socket, nil }).
		SetConnectionLostHandler(func(paho3.Client, error) { l.end() }))
	return l, l.finish(l.client.Connect())
}

var errConnectionEnded = errors.New("the connection ended")

func (l *paho3Link) finish(token paho3.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-l.lost():
		return errConnectionEnded
	}
}

// send has all of the payloads in flight at once.
func (l *paho3Link) send(topic string, payloads ...string) error {
	// Publish blocks for 30 s if the connection ends under it.
	tokens := make(chan paho3.Token, len(payloads))
	go func() {
		for _, payload := range payloads {
			tokens <- l.client.Publish(topic, 1, false, payload)
		}
	}()
	for range payloads {
		select {
		case token := <-tokens:
			if err := l.finish(token); err != nil {
				return err
			}
		case <-l.lost():
			return errConnectionEnded
		}
	}
	return nil
}

func (l *paho3Link) subscribe(filter string) error {
	token := l.client.Subscribe(filter, 1, func(_ paho3.Client, m paho3.Message) { l.handle(m.Topic(), m.Payload(), m.Duplicate()) })
	if err := l.finish(token); err != nil {
		return err
	}
	for _, code := range token.(*paho3.SubscribeToken).Result() {
		if code != 1 {
			return errSubscriptionRefused
		}
	}
	return nil
}

func (l *paho3Link) leave() {
	l.client.Disconnect(uint(patience.Milliseconds()))
	l.cut()
}
