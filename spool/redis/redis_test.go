package redis

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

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

func TestContract(t *testing.T) { spooltest.Run(t, store) }

func BenchmarkSpool(b *testing.B) { spooltest.Bench(b, store) }

func open(t *testing.T, o Options) *Spool {
	t.Helper()
	s, err := Open(t.Context(), o)
	spooltest.Must(t, err)
	t.Cleanup(func() { spooltest.Must(t, s.Close()) })
	return s
}

// command runs one command as an operator would.
func command(t *testing.T, server *redistest.Server, args ...any) *redis.Cmd {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	cmd := client.Do(context.Background(), args...)
	spooltest.Must(t, client.Close())
	return cmd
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
		"redis+cluster://:s3cret@127.0.0.1":     "does not support Redis Cluster",
	} {
		_, err := parseAddress(url, "")
		wantMessage(t, err, want)
	}
	_, err := parseAddress("redis://127.0.0.1", "ca.pem")
	wantMessage(t, err, "write rediss://")
	_, err = parseAddress("rediss://127.0.0.1", "redis_test.go")
	wantMessage(t, err, "holds no PEM certificate")
	_, err = newKeys("a{1}")
	wantMessage(t, err, "bad --redis-prefix")
}

func TestSentinelAddress(t *testing.T) {
	a, err := parseAddress("redis+sentinel://me:p%40ss@127.0.0.1,[::1]:7/main/3?sentinel_password=other", "")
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

func TestClusterMode(t *testing.T) {
	// The cluster bus needs a port of its own.
	server := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", sparePort(t))
	wantRefusal(t, options(server.URL(), spool.Strict), "is in cluster mode")
}

func port(server *redistest.Server) string {
	_, port, _ := strings.Cut(server.Addr(), ":")
	return port
}

func TestBlockedConfig(t *testing.T) {
	server := redistest.Start(t, "--rename-command", "CONFIG", "")
	open(t, options(server.URL(), spool.Relaxed))
	if command(t, server, "WAITAOF", 0, 0, 1).Err() != nil {
		wantRefusal(t, options(server.URL(), spool.Strict), "blocks CONFIG GET")
		return
	}
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	w.Commit(block(1))
	if stats := command(t, server, "INFO", "commandstats").String(); !strings.Contains(stats, "cmdstat_waitaof:calls=2") {
		t.Errorf("the commit did not wait for the disk:\n%s", stats)
	}
}

func TestFormatAndPrefix(t *testing.T) {
	server := redistest.Start(t)
	spooltest.Must(t, command(t, server, "SET", "sluice:#format", "version 99 with 8 shards").Err())
	o := options(server.URL(), spool.Strict)
	wantRefusal(t, o, `holds format "version 99 with 8 shards"`)

	for _, o.Prefix = range []string{"one", "two"} {
		w := spooltest.NewWriter(t, open(t, o))
		w.Commit(block(1))
		wantBlocks(t, w, 1)
	}
}

func sparePort(t *testing.T) string {
	server := redistest.Start(t)
	server.Kill()
	return port(server)
}

func TestTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // Its certificate names 127.0.0.1.
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	spooltest.Must(t, err)
	file := filepath.Join(t.TempDir(), "redis.pem")
	spooltest.Must(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	tlsPort := sparePort(t)
	redistest.Start(t, "--tls-port", tlsPort, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")

	o := options("rediss://127.0.0.1:"+tlsPort, spool.Strict)
	wantRefusal(t, o, "unknown authority")
	o.CAFile = file
	w := spooltest.NewWriter(t, open(t, o))
	w.Commit(block(1))
	wantBlocks(t, w, 1)
}
