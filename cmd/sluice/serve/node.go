package serve

import (
	"cmp"
	"net"
	"os"
	"regexp"

	"github.com/sluice/sluice/gateway/cluster"
)

// nodeSettings says where other nodes find this one. Unless it is told, that is
// the address from which it reaches Redis, as they do.
func (s *server) nodeSettings() cluster.Settings {
	c := s.config
	host, _ := os.Hostname() // a node may go without a name
	node := cluster.Settings{
		Name: cmp.Or(c.NodeName, host), Version: s.version, Listen: string(c.NodeListen), Advertise: c.NodeAdvertise, Timeout: c.NodeTimeout.Std(),
	}
	if c.Redis == "" {
		return node
	}
	if node.Listen == "" && (s.exposed() != "" || c.Hooks.Exposed()) {
		node.Listen = net.JoinHostPort(addressTowards(c.Redis), "0")
	}
	if listening, _, err := net.SplitHostPort(node.Listen); err == nil && (listening == "" || net.ParseIP(listening).IsUnspecified()) {
		node.Advertise = cmp.Or(node.Advertise, addressTowards(c.Redis))
	}
	return node
}

// firstHost finds the host, in brackets or not, in any form of the Redis URL.
var firstHost = regexp.MustCompile(`://(?:[^/]*@)?(?:\[([^\]]*)\]|([^:,/?]*))`)

// addressTowards asks the system for its route to Redis, and sends nothing.
func addressTowards(redisURL string) string {
	host := firstHost.FindStringSubmatch(redisURL) // the spool has opened it
	route, err := net.Dial("udp", net.JoinHostPort(host[1]+host[2], "6379"))
	if err != nil {
		return "127.0.0.1" // a node that cannot reach this one says what to set
	}
	defer route.Close()
	return route.LocalAddr().(*net.UDPAddr).IP.String()
}
