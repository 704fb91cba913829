package redis

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

const (
	// writeBuffer lets a usual commit leave in one write.
	writeBuffer = 512 << 10
	// inspectEvery bounds how long commits miss a changed setting or a new replica.
	inspectEvery = time.Second
	// diskTimeout outlasts the period of appendfsync everysec.
	diskTimeout = 2 * time.Second
	// replicaTimeout is how long replicas are given before they are counted again.
	replicaTimeout = time.Second
)

// primary is a server that holds shards, and what its writes must wait for.
//
// They wait for every replica, since a failover may pick any. To a primary that
// is cut off and about to be replaced, it looks as if its replicas had died. So
// the number falls only when the topology vouches for the primary.
type primary struct {
	addr  string
	spool *Spool
	// pulse carries beats and renewals, which must not wait behind what main carries.
	main, pulse line

	mu        sync.Mutex
	found     server
	inspected time.Time
	// listed is how many replicas the topology knows, and awaited how many must confirm.
	listed, awaited int
	// shortSince is when found.replicas last fell while under awaited.
	shortSince time.Time
}

// confirmation is what a write waits for, past its own reply.
type confirmation struct {
	disk     bool
	replicas int
}

func (s *Spool) newPrimary(addr string) *primary {
	p := &primary{addr: addr, spool: s}
	options := s.dial.options(addr)
	// So a restart or a failover cannot slip past the inspection.
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error { return p.inspect(ctx, conn.Pipeline()) }
	p.main.options, p.pulse.options = options, options
	p.main.options.WriteBufferSize = writeBuffer
	p.pulse.options.PoolSize, p.pulse.options.MaxIdleConns = poolSize, 1
	return p
}

func (p *primary) close() {
	p.main.close()
	p.pulse.close()
}

func (p *primary) inspect(ctx context.Context, pipe redis.Pipeliner) error {
	found, err := p.spool.inspect(ctx, pipe, p.addr)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.inspected = time.Time{}
		return err
	}
	if found.replicas < p.found.replicas {
		p.shortSince = time.Now()
	}
	p.found, p.inspected, p.awaited = found, time.Now(), max(p.awaited, found.replicas)
	return nil
}

// expect notes how many replicas the topology knows, which may be more than
// this process has seen.
func (p *primary) expect(replicas int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if replicas > max(p.listed, p.awaited) {
		p.awaited, p.shortSince = replicas, time.Now()
	}
	p.listed = replicas
}

// review inspects p if that is due, and returns what is known of it.
func (p *primary) review(ctx context.Context) (server, error) {
	p.mu.Lock()
	found, due := p.found, time.Since(p.inspected) > inspectEvery || p.found.replicas < max(p.awaited, p.fewestReplicas())
	p.mu.Unlock()
	if !due {
		return found, nil
	}
	err := p.main.use(ctx, func(client *redis.Client) error { return p.inspect(ctx, client.Pipeline()) })
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.found, err
}

func (p *primary) fewestReplicas() int {
	if p.spool.durability == spool.Replicated {
		return 1
	}
	return 0
}

// confirmation says what a write must wait for now. It fails if no write could get that.
func (p *primary) confirmation(ctx context.Context) (confirmation, error) {
	_, err := p.review(ctx)
	if err != nil || p.spool.durability == spool.Relaxed {
		return confirmation{}, err
	}
	p.mu.Lock()
	found, awaited, since := p.found, p.awaited, p.shortSince
	p.mu.Unlock()
	switch {
	case found.replicas < p.fewestReplicas():
		return confirmation{}, fmt.Errorf("%s has no replica online, which --durability replicated needs", p.addr)
	case found.replicas < awaited && !p.excuseReplicas(ctx, since):
		return confirmation{}, fmt.Errorf("%s has %d of its %d replicas, and may be about to be replaced", p.addr, found.replicas, awaited)
	}
	return confirmation{disk: found.hidesSync, replicas: found.replicas}, nil
}

// excuseReplicas stops waiting for the replicas that have been missing since a time, if that is safe.
func (p *primary) excuseReplicas(ctx context.Context, since time.Time) bool {
	if !p.spool.routes.topology.vouches(ctx, p, since) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.shortSince.Equal(since) {
		return false
	}
	if p.found.replicas < p.awaited {
		p.spool.log.Warn("Redis is short of a replica, and writes go on without it", "redis", p.addr, "replicas", p.found.replicas)
		p.awaited = p.found.replicas
	}
	return true
}

// confirm queues the waits for c behind the writes in pipe, since WAIT and
// WAITAOF cover only their own connection. Once pipe has been sent, verdict
// says whether those writes are durable.
func (p *primary) confirm(ctx context.Context, pipe redis.Pipeliner, c confirmation) (verdict func() error) {
	var disk, replicas *redis.Cmd
	if c.disk {
		disk = pipe.Do(ctx, "WAITAOF", 1, 0, diskTimeout.Milliseconds())
	}
	if c.replicas > 0 {
		replicas = pipe.Do(ctx, "WAIT", c.replicas, replicaTimeout.Milliseconds())
	}
	return func() error {
		err := p.judge(c, disk, replicas)
		p.mu.Lock()
		defer p.mu.Unlock()
		switch {
		case err != nil:
			p.inspected = time.Time{}
		case p.spool.durability != spool.Relaxed && (p.found.hidesSync && !c.disk || p.awaited > c.replicas):
			// The write may have gone over a new connection, to another server.
			return fmt.Errorf("%s changed during a write", p.addr)
		}
		return err
	}
}

func (p *primary) judge(c confirmation, disk, replicas *redis.Cmd) error {
	if disk != nil {
		counts, err := disk.Int64Slice()
		if err != nil {
			return err
		}
		if len(counts) == 0 || counts[0] == 0 {
			return fmt.Errorf("the disk of %s did not confirm a write", p.addr)
		}
	}
	if replicas != nil {
		count, err := replicas.Int()
		if err != nil {
			return err
		}
		if count < c.replicas {
			return fmt.Errorf("%d of the %d replicas of %s confirmed a write", count, c.replicas, p.addr)
		}
	}
	return nil
}
