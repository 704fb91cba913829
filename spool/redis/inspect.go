package redis

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

// mostLag is the seconds of silence past which a replica no longer counts.
// A sound one reports every second, and Redis itself waits for a minute.
const mostLag = 2

// server is what an inspection found.
type server struct {
	// replicas counts those that can confirm a write.
	replicas int
	// hidesSync says that a sync must be asked for, as the settings that promise it are hidden.
	hidesSync bool
}

var errReplica = errors.New("it is a replica")

// inspect refuses a server that could lose acknowledged writes.
func (s *Spool) inspect(ctx context.Context, pipe redis.Pipeliner, addr string) (server, error) {
	info := redis.NewInfoCmd(ctx, "INFO")
	settings := redis.NewMapStringStringCmd(ctx, "CONFIG", "GET", "*appendfsync*")
	enqueue(ctx, pipe, info)
	if s.durability == spool.Strict {
		enqueue(ctx, pipe, settings)
	}
	_, err := pipe.Exec(ctx)
	if info.Err() != nil || transient(err) {
		return server{}, err
	}
	sections := info.Val()
	version := sections["Server"]["redis_version"]
	switch {
	case sections["Server"]["redis_mode"] == "sentinel" || sections["Server"]["server_mode"] == "sentinel":
		return server{}, refuse(addr, "is a Sentinel: write the URL as redis+sentinel://HOST:PORT/MASTER")
	case sections["Cluster"]["cluster_enabled"] == "1" && s.Atomic():
		return server{}, refuse(addr, "is in cluster mode: write the URL as redis+cluster://HOST:PORT")
	case sections["Persistence"]["loading"] == "1":
		return server{}, loading{} // Until it is done, it reports appendonly as off.
	case !atLeast(version, 7, 0):
		return server{}, refuse(addr, "is version %s: upgrade it to 7.0 or later", version)
	case sections["Replication"]["role"] != "master":
		return server{}, errReplica
	}

	found := server{replicas: countReplicas(sections["Replication"])}
	var needs []string
	mayEvict := sections["Memory"]["maxmemory_policy"] != "noeviction"
	if mayEvict {
		needs = append(needs, "maxmemory-policy noeviction")
	}
	if s.durability == spool.Strict {
		found.hidesSync = settings.Val()["appendfsync"] == ""
		needs = append(needs, syncNeeds(sections["Persistence"], settings.Val())...)
	}
	switch {
	case found.hidesSync && !atLeast(version, 7, 2):
		return server{}, refuse(addr, "blocks CONFIG GET and is older than 7.2, so it cannot show that it syncs every write: "+
			"allow CONFIG GET, upgrade it, or use --durability replicated (with a replica) or relaxed")
	case len(needs) > 0:
		return server{}, refuseSettings(addr, needs, mayEvict)
	}
	return found, nil
}

// countReplicas leaves out those that are silent, or still getting or loading their first copy.
func countReplicas(replication map[string]string) (count int) {
	for field, value := range replication {
		if !strings.HasPrefix(field, "slave") {
			continue
		}
		about := map[string]string{}
		for pair := range strings.SplitSeq(value, ",") {
			name, text, _ := strings.Cut(pair, "=")
			about[name] = text
		}
		loaded := about["offset"] != "0" || replication["master_repl_offset"] == "0"
		if about["state"] == "online" && loaded && number(about["lag"]) <= mostLag {
			count++
		}
	}
	return count
}

// syncNeeds lists the settings that a sync before every reply still needs.
func syncNeeds(persistence, settings map[string]string) (needs []string) {
	if persistence["aof_enabled"] != "1" {
		needs = append(needs, "appendonly yes")
	}
	if settings["appendfsync"] == "" {
		return needs
	}
	if settings["appendfsync"] != "always" {
		needs = append(needs, "appendfsync always")
	}
	if settings["no-appendfsync-on-rewrite"] != "no" {
		needs = append(needs, "no-appendfsync-on-rewrite no")
	}
	return needs
}

func refuseSettings(addr string, needs []string, mayEvict bool) error {
	otherwise := "; or accept the risk with --durability relaxed, or rely on a replica with --durability replicated"
	if mayEvict {
		otherwise = "" // No level allows eviction.
	}
	return refuse(addr, "could lose acknowledged messages: run `CONFIG SET %s` and `CONFIG REWRITE` on it, or start it with `--%s`%s",
		strings.Join(needs, " "), strings.Join(needs, " --"), otherwise)
}

func atLeast(version string, major, minor int64) bool {
	first, rest, _ := strings.Cut(version, ".")
	second, _, _ := strings.Cut(rest, ".")
	return number(first) > major || number(first) == major && number(second) >= minor
}

// number reads a figure from a reply, where a missing one counts as zero.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
