package redis

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

const (
	// inspectEvery bounds how long commits miss a changed setting or replica.
	inspectEvery = time.Second
	// confirmTimeout outlasts the period of appendfsync everysec.
	confirmTimeout = 2 * time.Second
)

// server is what an inspection found.
type server struct {
	at       time.Time
	primary  bool
	replicas int
	confirm  confirmation
}

// confirmation is what a synced commit waits for, past the script's reply.
type confirmation struct {
	// disk asks for the sync, where the settings that promise it are hidden.
	disk     bool
	replicas int
}

// inspector is a client or one of its connections.
type inspector interface {
	InfoMap(ctx context.Context, sections ...string) *redis.InfoCmd
	ConfigGet(ctx context.Context, parameter string) *redis.MapStringStringCmd
}

// inspect refuses a server that could lose acknowledged writes. It runs on
// every new connection, so a restart or a failover cannot slip past it.
func (s *Spool) inspect(ctx context.Context, conn inspector) error {
	sections, err := conn.InfoMap(ctx).Result()
	if err != nil {
		return err
	}
	about := sections["Server"]
	if about["redis_mode"] == "sentinel" || about["server_mode"] == "sentinel" {
		if s.sentinel {
			return nil
		}
		return s.refuse("is a Sentinel: write the URL as redis+sentinel://HOST:PORT/MASTER")
	}
	if sections["Cluster"]["cluster_enabled"] == "1" {
		return s.refuse("is in cluster mode, which this version does not support: use a standalone Redis, or Sentinel")
	}
	if sections["Persistence"]["loading"] == "1" {
		return loading{} // Until it is done, it reports appendonly as off.
	}
	version := about["redis_version"]
	if !atLeast(version, 7, 0) {
		return s.refuse("is version %s: upgrade it to 7.0 or later", version)
	}

	found := &server{at: time.Now(), primary: sections["Replication"]["role"] == "master"}
	for field, value := range sections["Replication"] {
		if strings.HasPrefix(field, "slave") && strings.Contains(value, "state=online") {
			found.replicas++
		}
	}
	// With the primary, these make a majority.
	majority := (found.replicas + 1) / 2

	var needs []string
	if sections["Memory"]["maxmemory_policy"] != "noeviction" {
		needs = append(needs, "maxmemory-policy noeviction")
	}
	mayEvict := len(needs) > 0
	switch s.durability {
	case spool.Strict:
		if sections["Persistence"]["aof_enabled"] != "1" {
			needs = append(needs, "appendonly yes")
		}
		syncNeeds, hidden, err := checkSync(ctx, conn)
		if err != nil {
			return err
		}
		if hidden && !atLeast(version, 7, 2) {
			return s.refuse("blocks CONFIG GET and is older than 7.2, so it cannot show that it syncs every write: " +
				"allow CONFIG GET, upgrade it, or use --durability replicated (with a replica) or relaxed")
		}
		needs = append(needs, syncNeeds...)
		found.confirm = confirmation{disk: hidden, replicas: majority}
	case spool.Replicated:
		found.confirm.replicas = max(1, majority)
	case spool.Relaxed:
	}
	if len(needs) > 0 {
		return s.refuseSettings(needs, mayEvict)
	}
	s.server.Store(found)
	return nil
}

// checkSync lists the settings that a sync before every reply still needs.
func checkSync(ctx context.Context, conn inspector) (needs []string, hidden bool, err error) {
	settings, err := conn.ConfigGet(ctx, "*appendfsync*").Result()
	if err != nil && transient(err) {
		return nil, false, err
	}
	if settings["appendfsync"] == "" {
		return nil, true, nil
	}
	if settings["appendfsync"] != "always" {
		needs = append(needs, "appendfsync always")
	}
	if settings["no-appendfsync-on-rewrite"] != "no" {
		needs = append(needs, "no-appendfsync-on-rewrite no")
	}
	return needs, false, nil
}

func (s *Spool) refuseSettings(needs []string, mayEvict bool) error {
	otherwise := "; or accept the risk with --durability relaxed, or rely on a replica with --durability replicated"
	if mayEvict {
		otherwise = "" // No level allows eviction.
	}
	return s.refuse("could lose acknowledged messages: run `CONFIG SET %s` and `CONFIG REWRITE` on it, or start it with `--%s`%s",
		strings.Join(needs, " "), strings.Join(needs, " --"), otherwise)
}

// confirmation says what a synced commit must wait for now.
func (s *Spool) confirmation(ctx context.Context) (confirmation, error) {
	if time.Since(s.server.Load().at) > inspectEvery {
		if err := s.inspect(ctx, s.client); err != nil {
			return confirmation{}, err
		}
	}
	return s.server.Load().confirm, nil
}

// after sends the writes in pipe and waits for c on the same connection, which
// is the only one that WAIT and WAITAOF cover.
func (c confirmation) after(ctx context.Context, pipe redis.Pipeliner) error {
	var disk, replicas *redis.Cmd
	if c.disk {
		disk = pipe.Do(ctx, "WAITAOF", 1, 0, confirmTimeout.Milliseconds())
	}
	if c.replicas > 0 {
		replicas = pipe.Do(ctx, "WAIT", c.replicas, confirmTimeout.Milliseconds())
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	if disk != nil {
		if counts, _ := disk.Int64Slice(); len(counts) == 0 || counts[0] == 0 {
			return errors.New("the disk did not confirm a write")
		}
	}
	if replicas != nil {
		if count, _ := replicas.Int(); count < c.replicas {
			return fmt.Errorf("%d of the %d replicas needed confirmed a write", count, c.replicas)
		}
	}
	return nil
}

func atLeast(version string, major, minor int64) bool {
	first, rest, _ := strings.Cut(version, ".")
	second, _, _ := strings.Cut(rest, ".")
	return number(first) > major || number(first) == major && number(second) >= minor
}

// number reads a figure from INFO, where a missing one counts as zero.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
