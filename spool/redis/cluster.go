package redis

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// cluster is the topology of a Redis Cluster. The cluster client of go-redis
// does not serve: WAIT must follow each primary's writes on their connection.
type cluster struct {
	seeds []string
	dial  *dialer
	keys  *keys

	mu sync.Mutex
	// nodes are the addresses in the last answer.
	nodes []string
	// adviser is the node that gave it.
	adviser *line
}

var errClusterDown = errors.New("the cluster is down: `redis-cli --cluster check` says why")

func (c *cluster) locate(ctx context.Context) (*layout, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var failure error
	var tried []string
	if c.adviser != nil {
		found, err := c.ask(ctx)
		if err == nil {
			return found, nil
		}
		failure, tried = err, []string{c.adviser.options.Addr}
	}
	for _, addr := range slices.Concat(c.nodes, c.seeds) {
		if slices.Contains(tried, addr) {
			continue
		}
		c.dismiss()
		c.adviser, tried = &line{options: c.dial.options(addr)}, append(tried, addr)
		found, err := c.ask(ctx)
		if err == nil {
			return found, nil
		}
		failure = gravest(failure, err)
	}
	return nil, failure
}

// ask believes only a node that is in touch with most primaries.
func (c *cluster) ask(ctx context.Context) (*layout, error) {
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	asked := c.adviser.options.Addr
	var state *redis.StringCmd
	var slots *redis.Cmd
	err := c.adviser.exchange(ctx, func(pipe redis.Pipeliner) {
		state, slots = pipe.ClusterInfo(ctx), pipe.Do(ctx, "CLUSTER", "SLOTS")
	})
	switch {
	case redis.HasErrorPrefix(err, "This instance has cluster support disabled"):
		return nil, refuse(asked, "is not in cluster mode: write the URL as redis://HOST:PORT")
	case err != nil:
		return nil, err
	case !strings.Contains(state.Val(), "cluster_state:ok"):
		return nil, errClusterDown
	}
	var found layout
	var nodes []string
	ranges, _ := slots.Slice()
	for _, entry := range ranges {
		first, last, servers := slotRange(entry, asked)
		for shard, slot := range c.keys.slots {
			if len(servers) > 0 && first <= slot && slot <= last {
				found[shard] = seat{servers[0], len(servers) - 1}
			}
		}
		nodes = append(nodes, servers...)
	}
	if slices.Contains(found[:], seat{}) {
		return nil, errClusterDown
	}
	slices.Sort(nodes)
	c.nodes = slices.Compact(nodes)
	return &found, nil
}

// slotRange reads one entry of CLUSTER SLOTS. The primary is the first server.
// A host may be null, which the parser in go-redis takes for an error.
func slotRange(entry any, asked string) (first, last int64, servers []string) {
	fields, _ := entry.([]any)
	if len(fields) < 3 {
		return 0, 0, nil
	}
	first, _ = fields[0].(int64)
	last, _ = fields[1].(int64)
	for _, field := range fields[2:] {
		if server, _ := field.([]any); len(server) >= 2 {
			host, _ := server[0].(string)
			port, _ := server[1].(int64)
			servers = append(servers, endpoint(host, strconv.FormatInt(port, 10), asked))
		}
	}
	return first, last, servers
}

// endpoint is an address that the node at from gave. No host means from's own.
func endpoint(host, port, from string) string {
	own, _, _ := net.SplitHostPort(from)
	return net.JoinHostPort(cmp.Or(strings.Trim(host, "[]"), own), port)
}

// redirection reads a MOVED or an ASK from the node at from, or gives no addr.
func redirection(err error, from string) (addr string, moved bool) {
	if !answered(err) {
		return "", false
	}
	words := strings.Fields(err.Error())
	if len(words) != 3 || words[0] != "MOVED" && words[0] != "ASK" || !strings.Contains(words[2], ":") {
		return "", false
	}
	colon := strings.LastIndex(words[2], ":")
	return endpoint(words[2][:colon], words[2][colon+1:], from), words[0] == "MOVED"
}

// vouches goes by the answers that p has had from the other primaries, who are the voters.
func (c *cluster) vouches(ctx context.Context, p *primary, since time.Time) bool {
	asked := time.Now()
	var now *redis.TimeCmd
	var nodes *redis.StringCmd
	if p.main.exchange(ctx, func(pipe redis.Pipeliner) { nodes, now = pipe.ClusterNodes(ctx), pipe.Time(ctx) }) != nil {
		return false
	}
	byItsClock := now.Val().Add(-asked.Sub(since)).UnixMilli()
	voters, witnesses := 0, 0
	for node := range strings.Lines(nodes.Val()) {
		const flags, lastPong, firstSlot = 2, 5, 8
		fields := strings.Fields(node)
		if len(fields) <= firstSlot || !strings.Contains(fields[flags], "master") {
			continue
		}
		voters++
		if strings.Contains(fields[flags], "myself") || number(fields[lastPong]) > byItsClock {
			witnesses++
		}
	}
	return 2*witnesses > voters
}

func (c *cluster) dismiss() {
	if c.adviser != nil {
		c.adviser.close()
	}
}

func (c *cluster) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dismiss()
}
