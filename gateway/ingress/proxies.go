package ingress

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Proxies are the addresses whose word is taken for who their clients are.
type Proxies []netip.Prefix

// ParseProxies reads IP addresses and CIDR ranges.
func ParseProxies(texts []string) (proxies Proxies, _ error) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if address, single := netip.ParseAddr(text); single == nil {
			prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%.64q is neither an IP address nor a range such as 10.0.0.0/8", text)
		}
		proxies = append(proxies, prefix)
	}
	return proxies, nil
}

// parseAddress reads an address with or without a port.
func parseAddress(text string) netip.Addr {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return withPort.Addr().Unmap().WithZone("")
	}
	address, _ := netip.ParseAddr(text)
	return address.Unmap().WithZone("")
}

func (p Proxies) has(address string) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(parseAddress(address)) })
}

// ClientOf returns the address that a request came from. It follows
// X-Forwarded-For backwards only for as long as named proxies wrote it.
func (p Proxies) ClientOf(r *http.Request) string {
	client := r.RemoteAddr
	if len(p) == 0 {
		return client
	}
	for hops := strings.Join(r.Header["X-Forwarded-For"], ","); hops != "" && p.has(client); {
		comma := strings.LastIndexByte(hops, ',')
		hop := parseAddress(strings.TrimSpace(hops[comma+1:]))
		if !hop.IsValid() {
			break
		}
		client, hops = hop.String(), hops[:max(comma, 0)]
	}
	return client
}
