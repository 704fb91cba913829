package embedded

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice/sluice/spool"
)

// shard is a shard's fence. Only commits is stored: the folder's lock ends
// every lease with its process.
type shard struct {
	token   string
	commits uint64
	// acquiredAt is the value that commits had when token was made.
	acquiredAt uint64
	// expires is atomic so that a renewal does not wait for a commit.
	expires atomic.Pointer[time.Time]
}

func (sh *shard) heldBy(token string) bool { return token != "" && token == sh.token }

func (s *Spool) loadCommits() error {
	for i := range s.shards {
		value, closer, err := s.db.Get(appendCommitsKey(nil, spool.Shard(i)))
		if errors.Is(err, pebble.ErrNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		s.shards[i].commits = binary.BigEndian.Uint64(value)
		if err := closer.Close(); err != nil {
			return err
		}
	}
	return nil
}

// Acquire implements [spool.Spool].
func (s *Spool) Acquire(_ context.Context, shards []spool.Shard, ttl time.Duration) ([]spool.Lease, error) {
	s.leasing.Lock()
	defer s.leasing.Unlock()
	now := time.Now()
	for _, n := range shards {
		if expires := s.shards[n].expires.Load(); expires != nil && now.Before(*expires) {
			return nil, spool.ErrHeld
		}
	}
	expires := now.Add(ttl)
	leases := make([]spool.Lease, len(shards))
	for i, n := range shards {
		sh := &s.shards[n]
		sh.token, sh.acquiredAt = rand.Text(), sh.commits
		sh.expires.Store(&expires)
		leases[i] = spool.Lease{Shard: n, Token: sh.token, Commits: sh.commits, Epoch: uint64(now.UnixNano())}
	}
	return leases, nil
}

// Renew implements [spool.Spool].
func (s *Spool) Renew(_ context.Context, leases []spool.Lease, ttl time.Duration) error {
	s.leasing.RLock()
	defer s.leasing.RUnlock()
	for _, lease := range leases {
		if !s.shards[lease.Shard].heldBy(lease.Token) {
			return spool.ErrFenced
		}
	}
	expires := time.Now().Add(ttl)
	for _, lease := range leases {
		s.shards[lease.Shard].expires.Store(&expires)
	}
	return nil
}

// Release implements [spool.Spool].
func (s *Spool) Release(_ context.Context, leases []spool.Lease) error {
	s.leasing.RLock()
	defer s.leasing.RUnlock()
	for _, lease := range leases {
		if sh := &s.shards[lease.Shard]; sh.heldBy(lease.Token) {
			sh.expires.Store(nil)
		}
	}
	return nil
}
