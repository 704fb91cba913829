package serve

import (
	"github.com/sluice/sluice/cmd/sluice/config"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/observability"
)

// newDoors counts the protocols' connections apart, so that a full fleet does not shut its operator out.
func newDoors(s *config.Settings, telemetry *observability.Telemetry) (forMQTT, forHTTP *ingress.Door) {
	budget := &ingress.Budget{Limit: int64(s.MaxInflightBytes)}
	door := func() *ingress.Door {
		return &ingress.Door{
			MaxConnections: s.MaxConnections, Timeout: s.ClientTimeout, Stall: s.ClientTimeout,
			Budget: budget, Proxies: s.Proxies, ProxyProtocol: s.ProxyProtocol,
		}
	}
	forMQTT, forHTTP = door(), door()
	forMQTT.Stall *= 10 // many a client reads nothing while it works on a message
	telemetry.WatchListeners(func(observe func(observability.Point)) {
		for protocol, door := range map[string]*ingress.Door{"mqtt": forMQTT, "http": forHTTP} {
			open, refused := door.Connections()
			observe(observability.Point{Metric: observability.OpenSockets, Label: protocol, Value: float64(open)})
			observe(observability.Point{Metric: observability.RefusedSockets, Label: protocol, Value: float64(refused)})
		}
	})
	return forMQTT, forHTTP
}
