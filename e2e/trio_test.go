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
	t     *testing.T
	nodes []*broker
	// primaries are the Redis servers that hold the keys.
	primaries []*redistest.Server
}

// makeTrio puts three nodes, not yet started, behind b's addresses.
func (b *broker) makeTrio() {
	b.t.Helper()
	b.trio = &trio{t: b.t}
	b.args = append([]string{"--redis", b.trio.startRedis()}, unhurried...)
	var mqtt, http []string
	for range 3 {
		n := &broker{t: b.t, unwatched: true, mqtt: freeAddress(b.t), http: freeAddress(b.t), output: output{merged: &b.output}}
		b.trio.nodes, mqtt, http = append(b.trio.nodes, n), append(mqtt, n.mqtt), append(http, n.http)
	}
	b.mqtt, b.http = balance(b.t, mqtt), balance(b.t, http)
}

// startRedis runs one server or, if SLUICE_TEST_REDIS_CLUSTER is set, a Redis Cluster, and returns its URL.
func (tr *trio) startRedis() string {
	tr.t.Helper()
	if os.Getenv("SLUICE_TEST_REDIS_CLUSTER") == "" {
		tr.primaries = []*redistest.Server{redistest.Start(tr.t)}
		return tr.primaries[0].URL()
	}
	// Busy cores must not pass for a failed primary.
	cluster := redistest.StartCluster(tr.t, 0, "--cluster-node-timeout", "30000")
	for _, n := range cluster.Nodes {
		tr.primaries = append(tr.primaries, n.Server)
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
func (tr *trio) lapse() {
	tr.t.Helper()
	for _, server := range tr.primaries {
		for _, pattern := range []string{"*:#roster", "*:#lease"} {
			keys, err := server.Do("KEYS", pattern).StringSlice()
			spooltest.Must(tr.t, err)
			for _, key := range keys {
				server.Must("DEL", key)
			}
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
