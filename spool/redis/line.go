package redis

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"
)

// line is a pool of connections to one address. When one of them fails it
// drops them all: the others lead to the same dead or deposed server, and each
// would cost a timeout or give a stale read. That also spares the second for
// which go-redis stops dialling after some failures.
type line struct {
	options redis.Options

	mu     sync.Mutex
	client *redis.Client
	closed bool
}

// use runs work, which returns the first error that the client gave it.
func (l *line) use(ctx context.Context, work func(*redis.Client) error) error {
	l.mu.Lock()
	if l.client == nil && !l.closed {
		options := l.options
		l.client = redis.NewClient(&options)
	}
	client := l.client
	l.mu.Unlock()
	if client == nil {
		return redis.ErrClosed
	}
	err := work(client)
	if err != nil && ctx.Err() == nil && spoilsLine(err) {
		l.drop(client)
	}
	return err
}

// exchange sends what queue makes in one round trip.
func (l *line) exchange(ctx context.Context, queue func(redis.Pipeliner)) error {
	return l.use(ctx, func(client *redis.Client) error {
		pipe := client.Pipeline()
		queue(pipe)
		_, err := pipe.Exec(ctx)
		return err
	})
}

func spoilsLine(err error) bool {
	if answered(err) {
		return redis.IsReadOnlyError(err)
	}
	return !refused(err) && !errors.Is(err, redis.ErrPoolTimeout)
}

func (l *line) drop(client *redis.Client) {
	l.mu.Lock()
	current := client != nil && l.client == client
	if current {
		l.client = nil
	}
	l.mu.Unlock()
	if current {
		_ = client.Close() // A connection that fails to close is gone as well.
	}
}

// close ends the line for good, and with it the calls that wait on it.
func (l *line) close() {
	l.mu.Lock()
	l.closed = true
	client := l.client
	l.mu.Unlock()
	l.drop(client)
}
