package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool/redis/redistest"
)

// node is one of GET /v1/nodes.
type node struct {
	Name, State, Address string
	Self                 bool
	Shards               []int
}

func (a api) nodes() []node {
	a.t.Helper()
	var answer struct{ Nodes []node }
	a.ok("GET", "/v1/nodes", "").decode(&answer)
	return answer.Nodes
}

// startNodes returns so many brisk brokers on one Redis, named n0, n1 and so on, once they share the shards evenly.
func startNodes(t *testing.T, count int, args ...string) []*broker {
	t.Helper()
	nodes := []*broker{startBroker(t, redisSpool, slices.Concat([]string{"--node-name", "n0"}, brisk, args)...)}
	for i := 1; i < count; i++ {
		nodes = append(nodes, nodes[0].join("n"+strconv.Itoa(i), args...))
	}
	awaitSpread(t, nodes...)
	return nodes
}

// join starts another brisk node on b's Redis.
func (b *broker) join(name string, args ...string) *broker {
	b.t.Helper()
	next := &broker{t: b.t, redis: b.redis, args: slices.Concat([]string{"--redis", b.redis.URL(), "--node-name", name}, brisk, args)}
	b.t.Cleanup(next.end)
	next.start()
	return next
}

// joinByProxy is join for a node that reaches Redis through a proxy of its own.
func (b *broker) joinByProxy(name string) (*broker, *redistest.Proxy) {
	b.t.Helper()
	proxy := redistest.StartProxy(b.t)
	proxy.Target(b.redis.Addr())
	return b.join(name, "--redis", "redis://"+proxy.Addr()), proxy
}

// cutAt silences a proxy for good, just before the first request that holds some text.
func cutAt(proxy *redistest.Proxy, text string) (cut func() bool) {
	return cutWhen(proxy, func(request []byte) bool { return bytes.Contains(request, []byte(text)) })
}

// cutWhen is cutAt for the first read that matches.
func cutWhen(proxy *redistest.Proxy, matches func(request []byte) bool) (cut func() bool) {
	var seen atomic.Bool
	proxy.Hold(func([]byte) bool { return seen.Load() })
	proxy.Tamper(func(request []byte) bool {
		seen.CompareAndSwap(false, matches(request))
		return false
	})
	return seen.Load
}

// cutAfter lets the first request that holds some text reach Redis and loses its reply. It silences the proxy once that is sent again.
func cutAfter(proxy *redistest.Proxy, text string) (cut func() bool) {
	var sendings atomic.Int32
	proxy.Hold(func([]byte) bool { return sendings.Load() > 1 })
	proxy.Tamper(func(request []byte) bool { return bytes.Contains(request, []byte(text)) && sendings.Add(1) == 1 })
	return func() bool { return sendings.Load() > 1 }
}

// awaitSpread waits until each of these nodes sees them alone, with even shares of the shards.
func awaitSpread(t *testing.T, nodes ...*broker) {
	t.Helper()
	for _, b := range nodes {
		eventually(t, "the shards to spread evenly", func() bool {
			listed, total := b.api().nodes(), 0
			for _, n := range listed {
				if total += len(n.Shards); len(n.Shards) < 64/len(nodes) || len(n.Shards) > 64/len(nodes)+1 {
					return false
				}
			}
			return len(listed) == len(nodes) && total == 64
		})
	}
}

func (b *broker) shards() []int {
	b.t.Helper()
	return b.api().ownShards()
}

// ownShards returns those of the node that answers.
func (a api) ownShards() []int {
	a.t.Helper()
	nodes := a.nodes()
	return nodes[slices.IndexFunc(nodes, func(n node) bool { return n.Self })].Shards
}

// nameOn returns a name, for a queue or a client, whose shard b runs now.
func (b *broker) nameOn(prefix string) string {
	b.t.Helper()
	return b.api().nameHere(prefix + "%d")
}

// nameHere is nameOn for the node that answers, with a format that takes a number.
func (a api) nameHere(format string) string {
	a.t.Helper()
	for i, shards := 0, a.ownShards(); ; i++ {
		if name := fmt.Sprintf(format, i); slices.Contains(shards, int(shard.Of(name))) {
			return name
		}
	}
}

func strangersCertificate(t *testing.T) tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}
}
