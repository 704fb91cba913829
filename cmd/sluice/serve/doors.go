package serve

import (
	"github.com/sluice/sluice/cmd/sluice/config"
	"github.com/sluice/sluice/gateway/ingress"
)

// newDoors counts the protocols' connections apart, so that a full fleet does not shut its operator out.
func newDoors(s *config.Settings) (forMQTT, forHTTP *ingress.Door) {
	budget := &ingress.Budget{Limit: int64(s.MaxInflightBytes)}
	door := func() *ingress.Door {
		return &ingress.Door{
			MaxConnections: s.MaxConnections, Timeout: s.ClientTimeout, Stall: s.ClientTimeout,
			Budget: budget, Proxies: s.Proxies, ProxyProtocol: s.ProxyProtocol,
		}
	}
	forMQTT, forHTTP = door(), door()
	forMQTT.Stall *= 10 // many a client reads nothing while it works on a message
	return forMQTT, forHTTP
}
