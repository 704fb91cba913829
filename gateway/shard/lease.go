package shard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/spool"
)

const (
	leaseTTL   = 2 * time.Second
	renewEvery = leaseTTL / 4
)

func (e *Engine) acquire(ctx context.Context) error {
	shards := make([]spool.Shard, spool.Shards)
	for i := range shards {
		shards[i] = spool.Shard(i)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		asked := time.Since(e.began)
		leases, err := e.options.Spool.Acquire(ctx, shards, leaseTTL)
		if !errors.Is(err, spool.ErrHeld) || asked > 2*leaseTTL {
			e.leases = leases
			e.leasedUntil.Store(int64(asked + leaseTTL))
			return err
		}
		select {
		case <-time.After(leaseTTL / 40):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// leased reports whether, by this process's own clock, nobody else can own the shards.
func (e *Engine) leased() bool { return time.Since(e.began) < time.Duration(e.leasedUntil.Load()) }

func (e *Engine) keepLeases() {
	e.every(renewEvery, func() error {
		asked, lapsed := time.Since(e.began), !e.leased()
		err := e.patiently(func(ctx context.Context) error { return e.options.Spool.Renew(ctx, e.leases, leaseTTL) })
		if err != nil {
			return fmt.Errorf("renewing the leases: %w", err)
		}
		lapsed = lapsed || !e.leased()
		if e.leasedUntil.Store(int64(asked + leaseTTL)); lapsed {
			e.signal()
		}
		return nil
	})
}

// every repeats work until the engine ends, and ends it if work fails.
func (e *Engine) every(period time.Duration, work func() error) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-ticker.C:
			if err := work(); err != nil {
				e.end(err)
			}
		}
	}
}
