package e2e

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/spool/redis/redistest"
)

func TestRedisAuthorityIsRenewed(t *testing.T) {
	t.Parallel()
	old, renewed, port := selfSignedPEM(t), selfSignedPEM(t), strings.TrimPrefix(freeAddress(t), "127.0.0.1:")
	certificate, authority := writeFile(t, "redis.pem", old), writeFile(t, "ca.pem", old)
	server := redistest.Start(t, "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", certificate, "--tls-auth-clients", "no")
	b := startBroker(t, embeddedSpool, "--redis", "rediss://127.0.0.1:"+port, "--redis-ca", authority)
	b.api().putQueue("q", `{}`)
	reconnect := func() {
		server.Must("CLIENT", "KILL", "TYPE", "normal")
		b.api().ok("POST", "/v1/queues/q/messages", "stored")
	}

	rewriteFile(t, authority, "half written")
	reconnect()
	b.awaitLog("the former ones stay in use")

	rewriteFile(t, authority, renewed)
	rewriteFile(t, certificate, renewed)
	server.Restart()
	reconnect()
	b.api().awaitDepth("q", 2)
}
