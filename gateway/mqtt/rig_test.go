package mqtt

import (
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/embedded"
	"github.com/sluice/sluice/spool/redis"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

type (
	packet = mqtttest.Packet
	option = mqtttest.Option
	client = mqtttest.Client
)

var (
	persistent, retain option = mqtttest.Persistent, mqtttest.Retain
	must                      = spooltest.Must
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop"))
}

// rig is a gateway and its server, on a real spool.
type rig struct {
	t        *testing.T
	settings gateway.Options
	options  Options
	gateway  *gateway.Gateway
	server   *Server
	admin    *gateway.Caller
	log      logBook
	// peers are further nodes on the same Redis. dials counts the connections, which go to each node in turn.
	peers []*peer
	dials atomic.Int64
}

type peer struct {
	spool   spool.Spool
	gateway *gateway.Gateway
	server  *Server
}

type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// everywhere runs a test on each spool, and on three nodes. Each of setups may change the rig before it starts.
func everywhere(t *testing.T, test func(*testing.T, *rig), setups ...func(*rig)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, newRig(t, setups...)) })
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, rigOn(t, openRedis(t, redistest.Start(t)), setups))
	})
	t.Run("nodes", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		peers := []*peer{{spool: openRedis(t, server)}, {spool: openRedis(t, server)}}
		test(t, rigOn(t, openRedis(t, server), append([]func(*rig){func(r *rig) { r.peers = peers }}, setups...)))
	})
}

func openRedis(t *testing.T, server *redistest.Server) spool.Spool {
	s, err := redis.Open(t.Context(), redis.Options{URL: server.URL(), Durability: spool.Strict, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	return s
}

// newRig is for what the spool has no part in.
func newRig(t *testing.T, setups ...func(*rig)) *rig {
	t.Parallel()
	s, err := embedded.Open(t.TempDir(), spool.Strict, slog.New(slog.DiscardHandler))
	must(t, err)
	return rigOn(t, s, setups)
}

func rigOn(t *testing.T, s spool.Spool, setups []func(*rig)) *rig {
	r := &rig{t: t}
	log := slog.New(slog.NewTextHandler(&r.log, nil))
	r.settings = gateway.Options{Spool: s, Log: log, MaxMessageSize: 4 << 20, AllowOpenMode: true}
	r.settings.Node.Timeout = 30 * time.Second // Busy cores must not pass for a lost node or spool.
	r.options = Options{TCP: "127.0.0.1:0", Log: log}
	for _, setup := range setups {
		setup(r)
	}
	r.start()
	t.Cleanup(func() {
		r.stop()
		for _, p := range r.peers {
			must(t, p.spool.Close())
		}
		if must(t, s.Close()); t.Failed() {
			t.Logf("the log:\n%.8000s", r.log.String())
		}
	})
	return r
}

func (r *rig) start() {
	var err error
	r.gateway, err = gateway.Start(r.t.Context(), r.settings)
	must(r.t, err)
	r.server, err = Listen(r.gateway, r.options)
	must(r.t, err)
	r.admin = r.login("admin")
	for _, p := range r.peers {
		settings := r.settings
		settings.Spool = p.spool
		p.gateway, err = gateway.Start(r.t.Context(), settings)
		must(r.t, err)
		p.server, err = Listen(p.gateway, r.options)
		must(r.t, err)
	}
	// A quota is not exact while its shard moves.
	eventually(r.t, "the shards to spread evenly", func() bool {
		nodes, err := r.admin.Nodes()
		must(r.t, err)
		total := 0
		for _, n := range nodes {
			if len(n.Shards) < spool.Shards/(len(r.peers)+1) {
				return false
			}
			total += len(n.Shards)
		}
		return total == spool.Shards
	})
}

func (r *rig) login(user string) *gateway.Caller { return r.loginAt(r.gateway, user) }

func (r *rig) loginAt(g *gateway.Gateway, user string) *gateway.Caller {
	caller, err := g.Login(r.t.Context(), gateway.Credentials{User: user, Password: password})
	must(r.t, err)
	return caller
}

// adminOn is the admin at the nth node, counting round.
func (r *rig) adminOn(n int) *gateway.Caller {
	if n %= len(r.peers) + 1; n > 0 {
		return r.loginAt(r.peers[n-1].gateway, "admin")
	}
	return r.admin
}

func (r *rig) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), mqtttest.Patience)
	defer cancel()
	must(r.t, r.server.Shutdown(ctx))
	for _, p := range r.peers {
		must(r.t, p.server.Shutdown(ctx))
		must(r.t, p.gateway.Close())
	}
	must(r.t, r.gateway.Close())
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

func (r *rig) dial(version byte) *client {
	r.t.Helper()
	server := r.server
	if turn := int(r.dials.Add(1)) % (len(r.peers) + 1); turn > 0 {
		server = r.peers[turn-1].server
	}
	return mqtttest.Dial(r.t, server.Addrs().TCP.String(), version)
}

func (r *rig) connect(version byte, id string, options ...option) *client {
	r.t.Helper()
	return r.dial(version).Connect(id, options...)
}

// putQueue takes settings in JSON.
func (r *rig) putQueue(name, settings string) {
	r.t.Helper()
	_, _, err := r.admin.PutQueue(name, patchOf(r.t, settings), gateway.CreateOrReplace)
	must(r.t, err)
}

func patchOf(t *testing.T, settings string) (patch queue.Patch) {
	must(t, json.Unmarshal([]byte(settings), &patch))
	return patch
}

func (r *rig) stats(name string) queue.Stats {
	r.t.Helper()
	info, err := r.admin.Queue(name)
	must(r.t, err)
	return info.Stats
}

func (r *rig) awaitDepth(name string, depth int64) {
	r.t.Helper()
	eventually(r.t, "queue "+name+" to hold "+strconv.FormatInt(depth, 10), func() bool {
		info, err := r.admin.Queue(name)
		return err == nil && info.Stats.Depth == depth
	})
}

// session returns the zero value if there is none.
func (r *rig) session(id string) gateway.ClientInfo {
	r.t.Helper()
	return r.sessionAt(r.admin, id)
}

func (r *rig) sessionAt(admin *gateway.Caller, id string) gateway.ClientInfo {
	r.t.Helper()
	infos, err := admin.Clients()
	must(r.t, err)
	for _, info := range infos {
		if info.ID == id {
			return info
		}
	}
	return gateway.ClientInfo{}
}

// lose closes a connection without a word, and waits until every node and queue knows.
func (r *rig) lose(c *client, id string) {
	r.t.Helper()
	must(r.t, c.Close())
	admins := []*gateway.Caller{r.admin}
	for _, p := range r.peers {
		admins = append(admins, r.loginAt(p.gateway, "admin"))
	}
	for _, admin := range admins {
		eventually(r.t, id+" to be gone", func() bool {
			info := r.sessionAt(admin, id)
			return !info.Connected && (!info.Persistent || !info.DisconnectedAt.IsZero())
		})
	}
	// A status passes through every node's loop. So the first sends the client's unbinding on
	// its way, and the one from the client's node follows that to its queues.
	for _, admin := range append(admins, r.admin) {
		_, err := admin.Status()
		must(r.t, err)
	}
}

// publish is a publish that does not come over MQTT.
func (r *rig) publish(messages ...*message.Message) {
	r.t.Helper()
	pubs := make([]*gateway.Publication, len(messages))
	for i, m := range messages {
		pubs[i] = &gateway.Publication{Message: m}
	}
	must(r.t, r.admin.Publish(r.t.Context(), pubs...))
	for _, pub := range pubs {
		must(r.t, pub.Err)
	}
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	eventually(r.t, strconv.Quote(text)+" in the log", func() bool { return strings.Contains(r.log.String(), text) })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(mqtttest.Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func property(pk *packet, name string) string {
	for _, p := range pk.Properties.User {
		if p.Key == name {
			return p.Val
		}
	}
	return ""
}

func window(n uint16) option { return func(pk *packet) { pk.Properties.ReceiveMaximum = n } }

func maxPacket(n uint32) option { return func(pk *packet) { pk.Properties.MaximumPacketSize = n } }

func ttl(seconds uint32) option {
	return func(pk *packet) { pk.Properties.MessageExpiryInterval = seconds }
}

func reason(code byte) option { return func(pk *packet) { pk.ReasonCode = code } }

// flood publishes the payloads "0", "1" and so on at QoS 1, in one write.
func flood(c *client, topic string, n int) (payloads []string) {
	var pks []*packet
	for i := range n {
		payloads = append(payloads, strconv.Itoa(i))
		pks = append(pks, c.Message(topic, payloads[i], 1))
	}
	c.Send(pks...)
	for range n {
		c.Expect(packets.Puback)
	}
	return payloads
}
