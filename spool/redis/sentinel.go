package redis

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// sentinels is the topology of one primary under Sentinel. It asks them all
// and believes the newest answer. The failover client of go-redis keeps to one
// Sentinel, even when that is frozen or cut off with the old primary.
type sentinels struct {
	at   *address
	dial *dialer

	mu sync.Mutex
	// lines lead to the Sentinels of the URL, and to those that they know.
	lines map[string]*line
	// epoch is that of the last answer believed.
	epoch  int64
	closed bool
}

// opinion is what one Sentinel says.
type opinion struct {
	id    string
	seat  seat
	epoch int64
	peers []string
	// heard is when it last had a good reply from the primary, or earlier.
	heard time.Time
	// promoted says that its failover has got as far as making seat the primary.
	failingOver, promoted bool
}

func newSentinels(at *address, dial *dialer) *sentinels {
	s := &sentinels{at: at, dial: dial, lines: map[string]*line{}}
	s.know(nil)
	return s
}

// know keeps lines to the URL's Sentinels and to peers. The caller holds mu.
func (s *sentinels) know(peers []string) {
	peers = slices.Concat(s.at.hosts, peers)
	for addr, l := range s.lines {
		if !slices.Contains(peers, addr) {
			l.close()
			delete(s.lines, addr)
		}
	}
	for _, addr := range peers {
		if s.lines[addr] == nil && !s.closed {
			options := s.dial.options(addr)
			options.Username, options.Password, options.DB = s.at.sentinelUser, s.at.sentinelPassword, 0
			s.lines[addr] = &line{options: options}
		}
	}
}

func (s *sentinels) ask(ctx context.Context, l *line) (*opinion, error) {
	asked := time.Now()
	id := redis.NewStringCmd(ctx, "SENTINEL", "MYID")
	state := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", s.at.master)
	// During a failover, only this names the replica that was promoted.
	addr := redis.NewStringSliceCmd(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.at.master)
	peers := redis.NewMapStringStringSliceCmd(ctx, "SENTINEL", "SENTINELS", s.at.master)
	err := l.exchange(ctx, func(pipe redis.Pipeliner) { enqueue(ctx, pipe, id, state, addr, peers) })
	switch {
	case redis.IsAuthError(err):
		return nil, refuse(l.options.Addr, "did not accept the Sentinels' user and password: end the URL with ?sentinel_username=USER&sentinel_password=PASSWORD")
	case redis.HasErrorPrefix(err, "unknown command"):
		return nil, refuse(l.options.Addr, "is not a Sentinel: list the Sentinels in the URL, or write it as redis://HOST:PORT")
	case redis.HasErrorPrefix(err, "No such master") || err == nil && len(addr.Val()) != 2:
		return nil, refuse(l.options.Addr, "monitors no primary named %q: `SENTINEL MASTERS` lists the names", s.at.master)
	case err != nil:
		return nil, err
	}
	about := state.Val()
	o := &opinion{
		id:          id.Val(),
		seat:        seat{net.JoinHostPort(addr.Val()[0], addr.Val()[1]), int(number(about["num-slaves"]))},
		epoch:       number(about["config-epoch"]),
		heard:       asked.Add(-time.Duration(number(about["last-ok-ping-reply"])) * time.Millisecond),
		failingOver: strings.Contains(about["flags"], "failover_in_progress"),
	}
	o.promoted = o.failingOver && o.seat.addr != net.JoinHostPort(about["ip"], about["port"])
	for _, peer := range peers.Val() {
		o.peers = append(o.peers, net.JoinHostPort(peer["ip"], peer["port"]))
	}
	return o, nil
}

// survey returns one opinion from each Sentinel that answers, the newest first.
func (s *sentinels) survey(ctx context.Context) ([]*opinion, error) {
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	s.mu.Lock()
	lines := slices.Collect(maps.Values(s.lines))
	s.mu.Unlock()
	opinions, failures := make([]*opinion, len(lines)), make([]error, len(lines))
	together(len(lines), func(i int) { opinions[i], failures[i] = s.ask(ctx, lines[i]) })
	opinions = slices.DeleteFunc(opinions, func(o *opinion) bool { return o == nil })
	if len(opinions) == 0 {
		return nil, gravest(failures...)
	}
	slices.SortFunc(opinions, func(a, b *opinion) int { return cmp.Or(cmp.Compare(b.epoch, a.epoch), cmp.Compare(a.id, b.id)) })
	// One Sentinel may be known by a name and by an address.
	return slices.CompactFunc(opinions, func(a, b *opinion) bool { return a.id == b.id }), nil
}

// majority reports whether count is most of the Sentinels that o knows, itself included.
func (o *opinion) majority(count int) bool { return 2*count > len(o.peers)+1 }

func (s *sentinels) locate(ctx context.Context) (*layout, error) {
	opinions, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	newest := opinions[0]
	s.mu.Lock()
	defer s.mu.Unlock()
	// Epochs start over when the Sentinels are set up anew.
	if newest.epoch < s.epoch && !newest.majority(len(opinions)) {
		return nil, errors.New("only Sentinels that missed a failover answer")
	}
	s.epoch = newest.epoch
	s.know(newest.peers)
	return everyShardAt(newest.seat), nil
}

func (s *sentinels) vouches(ctx context.Context, p *primary, since time.Time) bool {
	opinions, err := s.survey(ctx)
	if err != nil || opinions[0].seat.addr != p.addr {
		return false
	}
	witnesses := 0
	for _, o := range opinions {
		switch {
		case o.seat.addr != p.addr:
		case o.promoted:
			witnesses++
		case o.failingOver:
			return false
		case o.heard.After(since):
			witnesses++
		}
	}
	return opinions[0].majority(witnesses)
}

func (s *sentinels) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, l := range s.lines {
		l.close()
	}
}
