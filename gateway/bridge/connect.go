package bridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/remote"
)

const connectTimeout = 15 * time.Second

// The protocol levels. Mosquitto and Sluice take levelBridge as 3.1.1 with No Local and Retain As Published.
const (
	level3      = 4
	level5      = 5
	levelBridge = 0x80 | level3
)

// errLevel means that a broker does not speak a protocol level, which some say only by hanging up.
var errLevel = errors.New("it does not take this version of MQTT")

var errRefused = errors.New("the other broker refused the connection")

// connect returns a connection that the other broker has accepted.
func (b *bridge) connect(ctx context.Context) (*link, error) {
	if b.Plan.Protocol == remote.MQTT5 || len(b.Mirrors) > 0 {
		l, err := b.greet(ctx, level5)
		if errors.Is(err, errLevel) {
			return nil, fmt.Errorf("%w; check the port and the scheme, and if it lacks MQTT 5, set protocol to 3.1.1", err)
		}
		return l, err
	}
	if b.level != 0 {
		l, err := b.greet(ctx, b.level)
		if errors.Is(err, errLevel) {
			b.level = 0
		}
		return l, err
	}
	l, doubtful, err := b.findLevel(ctx)
	if doubtful && err == nil { // it may only just have come up
		l.close(false)
		l, _, err = b.findLevel(ctx)
	}
	if err == nil && b.level == level3 && b.Plan.Echoes {
		b.Log.Warn("the other broker will send back what a bridge sends, since its in and out overlap; each such message arrives here twice")
	}
	return l, err
}

// findLevel serves a bridge that is set to 3.1.1. It first asks in MQTT 5, which alone can keep messages from
// going round between two Sluices. doubtful says that a level was passed over because the broker hung up.
func (b *bridge) findLevel(ctx context.Context) (l *link, doubtful bool, err error) {
	b.level = 0
	for _, level := range []byte{level5, levelBridge, level3} {
		if level == levelBridge && len(b.Plan.Asks) == 0 {
			continue
		}
		l, err = b.greet(ctx, level)
		switch {
		case errors.Is(err, errLevel):
			doubtful = doubtful || errors.Is(err, hangUp{})
		case err != nil:
			return nil, false, err
		case level == level5 && l.site == "":
			l.close(false)
		default:
			b.level = level
			return l, doubtful, nil
		}
	}
	return nil, false, err
}

func (b *bridge) dial(ctx context.Context) (net.Conn, error) {
	// Control sees each address that a name resolved to, before any packet is sent to it.
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		resolved, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return endpoint.CheckAddress(resolved.Addr())
	}}
	if !b.Plan.Secure {
		return dialer.DialContext(ctx, "tcp", b.Plan.Address)
	}
	config, err := b.Plan.TLS()
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", b.Plan.Address)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return nil, errors.New("it hung up on the TLS handshake; check the port and the scheme")
	}
	return conn, err
}

func (b *bridge) greet(ctx context.Context, level byte) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := b.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", b.Plan.URL, err)
	}
	l := newLink(conn, level&^0x80, b.Plan.KeepAlive.Std(), b.MaxMessageSize)
	stop := context.AfterFunc(ctx, func() {
		l.fail(fmt.Errorf("%s has not answered in %v; check the port and the scheme", b.Plan.URL, connectTimeout))
	})
	defer stop()
	l.write(encoded(b.hello(level), (*packets.Packet).ConnectEncode))
	if err := l.awaitConnack(); err != nil {
		if !errors.Is(err, errRefused) { // The CONNECT may have made an empty session, which the next one resumes.
			b.subscribed.Store(false)
		}
		l.fail(err)
		return nil, l.err()
	}
	if !l.resumed { // even if this connection is not used, since the next will resume its empty session
		b.subscribed.Store(false)
	}
	if len(b.Mirrors) > 0 && l.site == "" {
		l.close(false)
		return nil, fmt.Errorf("%s is not a Sluice, and only a Sluice keeps a standby", b.Plan.URL)
	}
	return l, nil
}

func (b *bridge) hello(level byte) *packets.Packet {
	p, receives := b.Plan, len(b.Plan.Asks) > 0
	pk := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connect}, ProtocolVersion: level}
	pk.Connect = packets.ConnectParams{
		ProtocolName: []byte("MQTT"), ClientIdentifier: b.ClientID, Clean: !receives, Keepalive: uint16(p.KeepAlive.Std() / time.Second),
		Username: []byte(p.Username), UsernameFlag: p.Username != "", Password: []byte(p.Password), PasswordFlag: p.Password != "",
	}
	pk.Properties = packets.Properties{
		SessionExpiryInterval: math.MaxUint32, SessionExpiryIntervalFlag: receives, ReceiveMaximum: inboundWindow,
		User: []packets.UserProperty{{Key: props.Site, Val: b.Site}},
	}
	return pk
}

func (l *link) awaitConnack() error {
	pk := new(packets.Packet)
	_, err := l.next(pk)
	if _, closed := errors.AsType[hangUp](err); closed {
		return fmt.Errorf("%w at once: it is down, or %w", err, errLevel)
	}
	switch {
	case err != nil:
		return err
	case pk.FixedHeader.Type != packets.Connack:
		return errNotMQTT
	case pk.ReasonCode == oldUnsupportedLevel || pk.ReasonCode == packets.ErrUnsupportedProtocolVersion.Code:
		return fmt.Errorf("%w: %w", errRefused, errLevel)
	case pk.ReasonCode != 0:
		return fmt.Errorf("%w: %s", errRefused, describe(pk.ReasonCode, pk.Properties.ReasonString))
	}
	p := &pk.Properties
	l.site, l.resumed = props.User(p, props.Site), pk.SessionPresent
	l.window = min(int(cmp.Or(p.ReceiveMaximum, math.MaxUint16)), largestWindow)
	l.maxPacket = int(min(cmp.Or(p.MaximumPacketSize, largestPacket), largestPacket))
	l.retains = !p.RetainAvailableFlag || p.RetainAvailable == 1
	l.acks = !p.MaximumQosFlag || p.MaximumQos > 0
	l.wildcards = !p.WildcardSubAvailableFlag || p.WildcardSubAvailable == 1
	l.shares = !p.SharedSubAvailableFlag || p.SharedSubAvailable == 1
	if p.ServerKeepAlive != 0 {
		l.keepAlive = min(l.keepAlive, time.Duration(p.ServerKeepAlive)*time.Second)
	}
	return nil
}
