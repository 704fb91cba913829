package redistest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/spool/spooltest"
)

// failAfter is the milliseconds of silence after which a primary is replaced.
const failAfter = "1500"

// Patient takes its place where no failover is wanted, so that busy cores do not pass for a failure.
const Patient = "30000"

// Deployment is some servers that make one Redis. Its methods, like those of
// a [Server], are for the test's own goroutine.
type Deployment struct {
	// Nodes hold data, as primaries or replicas.
	Nodes     []*Node
	Sentinels []*Server

	t         testing.TB
	url       string
	primaries int
}

// Node is a server that clients and peers alike know by its proxy's address.
type Node struct {
	*Server
	Proxy *Proxy
	// bus and id are a cluster node's.
	bus *Proxy
	id  string
}

// URL is the deployment's address as --redis takes it.
func (d *Deployment) URL() string { return d.url }

// startNode gives the server a config file, so that it restarts in its last role.
func (d *Deployment) startNode(clustered bool, config string, args []string) *Node {
	d.t.Helper()
	n := &Node{Proxy: StartProxy(d.t)}
	config += "repl-diskless-sync-delay 0\nrepl-backlog-size 1mb\nreplica-announce-port " + portOf(n.Proxy.Addr()) + "\n"
	if clustered {
		n.bus = StartProxy(d.t)
		config += fmt.Sprintf("cluster-enabled yes\ncluster-node-timeout %s\ncluster-allow-replica-migration no\n"+
			"cluster-announce-ip 127.0.0.1\ncluster-announce-port %s\ncluster-announce-bus-port %s\n",
			failAfter, portOf(n.Proxy.Addr()), portOf(n.bus.Addr()))
	}
	n.Server = start(d.t, slices.Concat([]string{configFile(d.t, config)}, syncing, args))
	n.Proxy.Target(n.Addr())
	if clustered {
		n.bus.Target("127.0.0.1:" + n.busPort)
		n.id = n.Must("CLUSTER", "MYID")
	}
	d.Nodes = append(d.Nodes, n)
	return n
}

func configFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "redis.conf")
	spooltest.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// StartStandalone runs a primary and its replicas, with nothing to fail it over.
// The args are as for [Start].
func StartStandalone(t testing.TB, replicas int, args ...string) *Deployment {
	t.Helper()
	d := &Deployment{t: t, primaries: 1}
	primary := d.startNode(false, "", args).Proxy.Addr()
	for range replicas {
		d.startNode(false, "replicaof 127.0.0.1 "+portOf(primary)+"\n", args)
	}
	d.url = "redis://" + primary
	d.Settle()
	return d
}

// StartSentinel runs a primary named main, its replicas and three Sentinels.
func StartSentinel(t testing.TB, replicas int, args ...string) *Deployment {
	t.Helper()
	d := StartStandalone(t, replicas, args...)
	var addrs []string
	for range 3 {
		sentinel := start(t, []string{configFile(t, fmt.Sprintf(
			"sentinel monitor main 127.0.0.1 %s 2\nsentinel down-after-milliseconds main %s\nsentinel failover-timeout main 3000\n",
			portOf(d.Nodes[0].Proxy.Addr()), failAfter)), "--sentinel"})
		d.Sentinels, addrs = append(d.Sentinels, sentinel), append(addrs, sentinel.Addr())
	}
	d.url = "redis+sentinel://" + strings.Join(addrs, ",") + "/main"
	d.Settle()
	return d
}

// StartCluster runs three primaries with so many replicas each.
func StartCluster(t testing.TB, replicas int, args ...string) *Deployment {
	t.Helper()
	const slots = 16384
	if replicas == 0 {
		args = append([]string{"--cluster-node-timeout", Patient}, args...)
	}
	d := &Deployment{t: t, primaries: 3}
	var addrs []string
	for i := range d.primaries * (1 + replicas) {
		n := d.startNode(true, "", args)
		if i < d.primaries {
			n.Must("CLUSTER", "ADDSLOTSRANGE", i*slots/d.primaries, (i+1)*slots/d.primaries-1)
			addrs = append(addrs, n.Proxy.Addr())
		}
		n.Must("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		for _, other := range d.Nodes[:i] {
			n.Must("CLUSTER", "MEET", "127.0.0.1", portOf(other.Proxy.Addr()), portOf(other.bus.Addr()))
		}
	}
	for i, n := range d.Nodes[d.primaries:] {
		spooltest.Eventually(t, "a replica knows its primary", func() bool {
			return n.Do("CLUSTER", "REPLICATE", d.Nodes[i%d.primaries].id).Err() == nil
		})
	}
	d.url = "redis+cluster://" + strings.Join(addrs, ",")
	d.Settle()
	return d
}

// Primaries returns the nodes that run and take themselves for primaries.
func (d *Deployment) Primaries() []*Node {
	return slices.DeleteFunc(slices.Clone(d.Nodes), func(n *Node) bool { return !n.says("role:master", "INFO", "replication") })
}

// Replicas returns the nodes that run and follow primary.
func (d *Deployment) Replicas(primary *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(d.Nodes), func(n *Node) bool {
		return !n.says("master_port:"+portOf(primary.Proxy.Addr())+"\r\nmaster_link_status:up", "INFO", "replication")
	})
}

// Settle waits until every server has its role, and any primary could be replaced.
func (d *Deployment) Settle() {
	d.t.Helper()
	spooltest.Eventually(d.t, "Redis has settled", func() bool {
		primaries, replicas := d.Primaries(), len(d.Nodes)/d.primaries-1
		return len(primaries) == d.primaries &&
			!slices.ContainsFunc(primaries, func(p *Node) bool { return len(d.Replicas(p)) != replicas || !p.confirmedBy(replicas) }) &&
			!slices.ContainsFunc(d.Sentinels, func(s *Server) bool { return !s.watches(primaries[0], replicas) }) &&
			!slices.ContainsFunc(d.Nodes, func(n *Node) bool { return n.bus != nil && !d.knownTo(n) })
	})
}

// confirmedBy reports whether so many replicas confirm a write, which changes nothing.
func (s *Server) confirmedBy(replicas int) bool {
	client, ctx := s.client(), context.Background()
	defer client.Close()
	return client.FunctionFlush(ctx).Err() == nil && client.Wait(ctx, replicas, 100*time.Millisecond).Val() == int64(replicas)
}

func (s *Server) watches(primary *Node, replicas int) bool {
	return s.says(" port "+portOf(primary.Proxy.Addr())+" ", "SENTINEL", "MASTER", "main") &&
		s.says(" flags master ", "SENTINEL", "MASTER", "main") &&
		s.count(" flags sentinel ", "SENTINEL", "SENTINELS", "main") == 2 &&
		s.count(" flags slave ", "SENTINEL", "REPLICAS", "main") == replicas &&
		s.count(" master-link-status ok ", "SENTINEL", "REPLICAS", "main") == replicas
}

func (d *Deployment) knownTo(n *Node) bool {
	return n.says("cluster_state:ok", "CLUSTER", "INFO") && !n.says("fail", "CLUSTER", "NODES") &&
		n.count("master -", "CLUSTER", "NODES") == d.primaries && n.count("slave ", "CLUSTER", "NODES") == len(d.Nodes)-d.primaries
}

// Isolate cuts a node off from its replicas, the Sentinels and the rest of the
// cluster, while Sluice still reaches it.
func (d *Deployment) Isolate(n *Node) (heal func()) {
	releases := []func(){n.Proxy.Hold(func(greeting []byte) bool { return !bytes.Contains(greeting, []byte("\r\nhello\r\n")) })}
	for _, other := range d.Nodes {
		if other.bus != nil {
			releases = append(releases, other.bus.Hold(func(greeting []byte) bool {
				const sender = 40 // Where a message on the bus has that node's id.
				return other == n || len(greeting) > sender && bytes.HasPrefix(greeting[sender:], []byte(n.id))
			}))
		}
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// Owner returns the primary of a cluster that has a key's slot.
func (d *Deployment) Owner(key string) (owner *Node) {
	d.t.Helper()
	spooltest.Eventually(d.t, "a primary has "+key, func() bool {
		for _, owner = range d.Primaries() {
			if owner.Do("EXISTS", key).Err() == nil {
				return true
			}
		}
		return false
	})
	return owner
}

// Reshard moves a key's slot to the next primary of a cluster, one key at a
// time, in the steps that redis-cli takes. It calls between after each but the last.
func (d *Deployment) Reshard(key string, between func()) {
	d.t.Helper()
	from, primaries := d.Owner(key), d.Primaries()
	to := primaries[(slices.Index(primaries, from)+1)%len(primaries)]
	slot, err := strconv.Atoi(from.Must("CLUSTER", "KEYSLOT", key))
	spooltest.Must(d.t, err)
	to.Must("CLUSTER", "SETSLOT", slot, "IMPORTING", from.id)
	from.Must("CLUSTER", "SETSLOT", slot, "MIGRATING", to.id)
	for {
		between()
		keys, err := from.Do("CLUSTER", "GETKEYSINSLOT", slot, 1).StringSlice()
		spooltest.Must(d.t, err)
		if len(keys) == 0 {
			break
		}
		from.Must("MIGRATE", "127.0.0.1", to.port, keys[0], 0, 60_000)
	}
	for _, n := range append([]*Node{to, from}, primaries...) {
		n.Must("CLUSTER", "SETSLOT", slot, "NODE", to.id)
	}
}
