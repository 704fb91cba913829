package endpoint

import (
	"fmt"
	"net/netip"
	"slices"
)

// metadata holds the addresses, besides the link-local ones, at which clouds
// hand a machine its credentials.
var metadata = []netip.Prefix{
	netip.MustParsePrefix("100.100.100.200/32"),     // Alibaba
	netip.MustParsePrefix("168.63.129.16/32"),       // Azure
	netip.MustParsePrefix("192.0.0.192/32"),         // Oracle
	netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle
	netip.MustParsePrefix("fd00:ec2::/64"),          // AWS
	netip.MustParsePrefix("fd20:ce::254/128"),       // Google
	netip.MustParsePrefix("fd00:42::42/128"),        // Scaleway
	netip.MustParsePrefix("fd00:a9fe:a9fe::1/128"),  // Akamai
}

// carriers are the IPv6 ranges that lead to an IPv4 address, which follows the prefix.
var carriers = []netip.Prefix{
	netip.MustParsePrefix("::ffff:0:0/96"),   // mapped
	netip.MustParsePrefix("::ffff:0:0:0/96"), // translated
	netip.MustParsePrefix("::/96"),           // compatible
	netip.MustParsePrefix("64:ff9b::/96"),    // NAT64
	netip.MustParsePrefix("2002::/16"),       // 6to4
}

// CheckAddress refuses link-local and cloud metadata addresses, in any form.
// Loopback and private ones pass, since that is where most services are.
func CheckAddress(address netip.Addr) error {
	plain := address.WithZone("")
	for _, carrier := range carriers {
		if carrier.Contains(plain) {
			plain = netip.AddrFrom4([4]byte(plain.AsSlice()[carrier.Bits()/8:]))
		}
	}
	if plain.IsLinkLocalUnicast() || plain.IsLinkLocalMulticast() ||
		slices.ContainsFunc(metadata, func(p netip.Prefix) bool { return p.Contains(plain) }) {
		return fmt.Errorf("%v is a link-local or cloud metadata address, to which Sluice never connects", address)
	}
	return nil
}
