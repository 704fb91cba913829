package redis

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

func TestRosterOnFullRedis(t *testing.T) {
	spooltest.Roster(t, open(t, options(redistest.Start(t, "--maxmemory", "1").URL(), spool.Strict)))
}

func TestRosterWithLostReplies(t *testing.T) {
	d := redistest.StartStandalone(t, 0)
	s := open(t, options(d.URL(), spool.Strict))
	loseReplies(d)
	spooltest.Roster(t, s)
}

func TestPulseNeedsNoPooledConnection(t *testing.T) {
	s := open(t, options(redistest.Start(t).URL()+"?pool_size=1", spool.Strict))
	w := spooltest.NewWriter(t, s)
	w.Commit(spool.Op{Verb: spool.Put, In: "table", Key: "key", Value: []byte("value")})
	_, err := s.Join(t.Context(), 1, nil)
	spooltest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// Each holds the only pooled connection while it visits.
	spooltest.Must(t, s.Each(ctx, spool.Name{Key: "table"}, func(string, []byte) error {
		_, err := s.Beat(ctx, 1, nil)
		return errors.Join(err, s.Renew(ctx, w.Leases, time.Hour))
	}))
}

func TestPulseLeavesASilentConnection(t *testing.T) {
	d := redistest.StartStandalone(t, 0)
	s := open(t, options(d.URL()+"?read_timeout=1h", spool.Strict))
	w := spooltest.NewWriter(t, s)
	var greetings []*byte
	d.Nodes[0].Proxy.Hold(func(greeting []byte) bool {
		greetings = append(greetings, &greeting[0])
		return greetings[0] == &greeting[0]
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	spooltest.Must(t, s.Renew(ctx, w.Leases, time.Hour))
}
