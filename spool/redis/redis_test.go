package redis

import (
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

func options(url string, durability spool.Durability) Options {
	return Options{URL: url, Durability: durability, Log: slog.New(slog.DiscardHandler)}
}

func store(t testing.TB) func() spool.Spool {
	server := redistest.Start(t)
	return func() spool.Spool {
		s, err := Open(t.Context(), options(server.URL(), spool.Strict))
		spooltest.Must(t, err)
		return s
	}
}

// runContract gives each test a prefix of its own on the one deployment.
func runContract(t *testing.T, d *redistest.Deployment) {
	stores := 0
	spooltest.Run(t, func(t testing.TB) func() spool.Spool {
		o := options(d.URL(), spool.Strict)
		stores++
		o.Prefix = "test" + strconv.Itoa(stores)
		return func() spool.Spool {
			s, err := Open(t.Context(), o)
			spooltest.Must(t, err)
			return s
		}
	})
	spooltest.Roster(t, open(t, options(d.URL(), spool.Strict)))
}

func TestContract(t *testing.T) {
	t.Parallel()
	t.Run("standalone", func(t *testing.T) { spooltest.Run(t, store) })
	t.Run("sentinel", func(t *testing.T) {
		d := redistest.StartSentinel(t, 1)
		for _, sentinel := range d.Sentinels {
			sentinel.Must("SENTINEL", "SET", "main", "down-after-milliseconds", redistest.Patient)
		}
		runContract(t, d)
	})
	t.Run("cluster", func(t *testing.T) { runContract(t, redistest.StartCluster(t, 0)) })
}

func BenchmarkSpool(b *testing.B) { spooltest.Bench(b, store) }

func open(t *testing.T, o Options) *Spool {
	t.Helper()
	s, err := Open(t.Context(), o)
	spooltest.Must(t, err)
	t.Cleanup(func() { spooltest.Must(t, s.Close()) })
	return s
}

func wantMessage(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cr") {
		t.Errorf("got error %v, want one with %q and no password", err, want)
	}
}

func wantRefusal(t *testing.T, o Options, want string) {
	t.Helper()
	_, err := Open(t.Context(), o)
	wantMessage(t, err, want)
}

func TestBadAddresses(t *testing.T) {
	for url, want := range map[string]string{
		"":                                      "bad --redis URL",
		"127.0.0.1:6379":                        "bad --redis URL",
		"http://:s3cret@127.0.0.1":              "bad --redis URL",
		"redis://:s3cret%zz@127.0.0.1":          "bad --redis URL",
		"redis://s3cr:12/et@127.0.0.1":          "bad --redis URL",
		"redis://s3cr:12#et@127.0.0.1":          "bad --redis URL",
		"redis://:s3cret@127.0.0.1/first":       "bad --redis URL",
		"redis+sentinel://:s3cret@127.0.0.1":    "bad --redis URL",
		"redis+sentinel://:s3cret@127.0.0.1,/m": "bad --redis URL",
		"redis+cluster://:s3cret@127.0.0.1/1":   "bad --redis URL",
		"redis://:s3cret@127.0.0.1,127.0.0.2":   "bad --redis URL",
	} {
		_, err := parseAddress(url)
		wantMessage(t, err, want)
	}
	for url, want := range map[string]string{"redis://127.0.0.1": "write rediss://", "rediss://127.0.0.1": "holds no PEM certificate"} {
		at, err := parseAddress(url)
		spooltest.Must(t, err)
		_, err = newDialer(at, "redis_test.go", nil)
		wantMessage(t, err, want)
	}
	_, err := newKeys("a{1}")
	wantMessage(t, err, "bad --redis-prefix")
}

func TestSentinelAddress(t *testing.T) {
	a, err := parseAddress("redis+sentinel://me:p%40ss@127.0.0.1,[::1]:7/main/3?sentinel_password=other")
	spooltest.Must(t, err)
	if o := a.options; a.String() != "127.0.0.1:26379,[::1]:7/main" || a.sentinelPassword != "other" ||
		o.Username != "me" || o.Password != "p@ss" || o.DB != 3 {
		t.Errorf("got %#v with %+v", a, o)
	}
}

func TestPasswordAndReach(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "s3cret")
	right := options("redis://:s3cret@"+server.Addr(), spool.Strict)
	wantRefusal(t, options(server.URL(), spool.Strict), "did not accept the user and password")
	wantRefusal(t, options("redis://:s3cr@"+server.Addr(), spool.Strict), "did not accept the user and password")
	open(t, right)
	server.Kill()
	wantRefusal(t, right, "cannot reach Redis at "+server.Addr())
}

func TestUnsafeSettings(t *testing.T) {
	for _, c := range []struct {
		args       string
		durability spool.Durability
		want       string
	}{
		{"--appendonly no --appendfsync everysec", spool.Strict, "`CONFIG SET appendonly yes appendfsync always`"},
		{"--no-appendfsync-on-rewrite yes", spool.Strict, "`--no-appendfsync-on-rewrite no`"},
		{"--maxmemory-policy allkeys-lru", spool.Relaxed, "`--maxmemory-policy noeviction`"},
		{"--appendonly no", spool.Replicated, "has no replica online"},
	} {
		wantRefusal(t, options(redistest.Start(t, strings.Fields(c.args)...).URL(), c.durability), c.want)
	}
	open(t, options(redistest.Start(t, "--appendonly", "no").URL(), spool.Relaxed))
}

func TestWrongKindOfServer(t *testing.T) {
	plain, clustered := redistest.Start(t), redistest.Start(t, "--cluster-enabled", "yes")
	for url, want := range map[string]string{
		clustered.URL():                              "is in cluster mode",
		"redis+cluster://" + clustered.Addr():        "the cluster is down",
		"redis+cluster://" + plain.Addr():            "is not in cluster mode",
		"redis+sentinel://" + plain.Addr() + "/main": "is not a Sentinel",
	} {
		wantRefusal(t, options(url, spool.Strict), want)
	}
}

func TestBlockedConfig(t *testing.T) {
	server := redistest.Start(t, "--rename-command", "CONFIG", "CONFIG-HIDDEN")
	open(t, options(server.URL(), spool.Relaxed))
	if server.Do("WAITAOF", 0, 0, 1).Err() != nil {
		wantRefusal(t, options(server.URL(), spool.Strict), "blocks CONFIG GET")
		return
	}
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	server.Must("CONFIG-HIDDEN", "RESETSTAT")
	w.Commit(block(1))
	if stats := server.Must("INFO", "commandstats"); !strings.Contains(stats, "cmdstat_waitaof:calls=1") {
		t.Errorf("the commit did not wait for the disk:\n%s", stats)
	}
}

func TestFormatAndPrefix(t *testing.T) {
	server := redistest.Start(t)
	o := options(server.URL(), spool.Strict)
	server.Must("SET", open(t, o).keys.format(), "version 99 with 8 shards")
	wantRefusal(t, o, `holds format "version 99 with 8 shards"`)

	for _, o.Prefix = range []string{"one", "two"} {
		w := spooltest.NewWriter(t, open(t, o))
		w.Commit(block(1))
		wantBlocks(t, w, 1)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // Its certificate names 127.0.0.1.
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	spooltest.Must(t, err)
	file := filepath.Join(t.TempDir(), "redis.pem")
	spooltest.Must(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	secure := func(port string, args ...string) *redistest.Server {
		return redistest.Start(t, append(args, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")...)
	}
	alone, clustered := redistest.FreePort(t), redistest.FreePort(t)
	secure(alone)
	wantRefusal(t, options("rediss://127.0.0.1:"+alone, spool.Strict), "unknown authority")

	// A cluster of one node does not know its own host.
	node := secure(clustered, "--cluster-enabled", "yes", "--tls-cluster", "yes", "--tls-ca-cert-file", file)
	node.Must("CLUSTER", "ADDSLOTSRANGE", 0, clusterSlots-1)
	node.Must("ACL", "SETUSER", "me", "on", ">s3cret", "~sluice:*", "+@all")
	spooltest.Eventually(t, "the cluster is up", func() bool { return strings.Contains(node.Must("CLUSTER", "INFO"), "cluster_state:ok") })
	for _, url := range []string{"rediss://127.0.0.1:" + alone, "redis+cluster://me:s3cret@127.0.0.1:" + clustered} {
		o := options(url, spool.Strict)
		o.CAFile = file
		w := spooltest.NewWriter(t, open(t, o))
		w.Commit(block(1))
		wantBlocks(t, w, 1)
	}
}
