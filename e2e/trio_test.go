package e2e

import (
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

// trio is the three nodes that stand behind one broker value.
type trio struct {
	nodes []*broker
}

// makeTrio puts three nodes, not yet started, behind b's addresses.
func (b *broker) makeTrio() {
	b.t.Helper()
	b.trio = &trio{}
	b.args = []string{"--redis", b.startTriosRedis()}
	var mqtt, http []string
	for range 3 {
		n := &broker{t: b.t, unwatched: true, mqtt: freeAddress(b.t), http: freeAddress(b.t), output: output{merged: &b.output}}
		b.trio.nodes, mqtt, http = append(b.trio.nodes, n), append(mqtt, n.mqtt), append(http, n.http)
	}
	b.mqtt, b.http = balance(b.t, mqtt), balance(b.t, http)
}

// startTriosRedis runs one server or, if SLUICE_TEST_REDIS_CLUSTER is set, a Redis Cluster, and returns its URL.
func (b *broker) startTriosRedis() string {
	b.t.Helper()
	if os.Getenv("SLUICE_TEST_REDIS_CLUSTER") == "" {
		b.lapsing = []*redistest.Server{redistest.Start(b.t)}
		return b.lapsing[0].URL()
	}
	cluster := redistest.StartCluster(b.t, 0)
	for _, n := range cluster.Nodes {
		b.lapsing = append(b.lapsing, n.Server)
	}
	return cluster.URL()
}

var shardCount = regexp.MustCompile(`this node has \w+ shards.*now(?:=|":)(\d+)`)

// startTrio starts the nodes at once, and waits until they share the shards evenly.
func (b *broker) startTrio() {
	b.t.Helper()
	var logged []int
	for i, n := range b.trio.nodes {
		n.args, n.env = slices.Concat(b.args, []string{"--node-name", "n" + strconv.Itoa(i)}), b.env
		logged = append(logged, n.launch())
	}
	for i, n := range b.trio.nodes {
		n.requireReady(logged[i])
	}
	// The log says so without a login.
	eventually(b.t, "the shards to spread evenly", func() bool {
		var counts []string
		for i, n := range b.trio.nodes {
			if found := shardCount.FindAllStringSubmatch(n.log()[logged[i]:], -1); found != nil {
				counts = append(counts, found[len(found)-1][1])
			}
		}
		slices.Sort(counts)
		return slices.Equal(counts, []string{"21", "21", "22"})
	})
}

// lapse ends the places and leases of killed nodes, as --node-timeout would after a long wait.
func lapse(t *testing.T, server *redistest.Server) {
	t.Helper()
	for _, pattern := range []string{"*:#roster", "*:#lease"} {
		keys, err := server.Do("KEYS", pattern).StringSlice()
		spooltest.Must(t, err)
		for _, key := range keys {
			server.Must("DEL", key)
		}
	}
}

// balance returns an address whose connections go to each of the backends in turn.
func balance(t *testing.T, backends []string) string {
	t.Helper()
	listener, err := net.Listen("tcp", freeAddress(t))
	spooltest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go splice(client.(*net.TCPConn), backends[turn%len(backends)])
		}
	}()
	return listener.Addr().String()
}

func splice(client *net.TCPConn, backend string) {
	defer client.Close()
	server, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}
	defer server.Close()
	// Either end learns of a failure by the close.
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}
