package webhook

import (
	"net/netip"
	"slices"
)

// notPublic is the ranges that IANA's registries of special-purpose addresses do not list as globally reachable,
// with multicast, the tunnels that lead to any IPv4 address, and one address that a cloud keeps for itself.
var notPublic = prefixes(
	"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24",
	"192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",
	"168.63.129.16/32", // Azure's platform services
	"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
)

var (
	// globalIPv6 is the only part of IPv6 from which public addresses are given out.
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	// nat64 is how a host that has only IPv6 reaches the IPv4 address in the last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// mayDial reports whether an address is public, or in one of the allowed ranges.
func mayDial(address netip.Addr, allowed []netip.Prefix) bool {
	address = address.WithZone("").Unmap()
	holds := func(p netip.Prefix) bool { return p.Contains(address) }
	switch {
	case slices.ContainsFunc(allowed, holds):
		return true
	case nat64.Contains(address):
		return mayDial(netip.AddrFrom4([4]byte(address.AsSlice()[12:])), allowed)
	}
	return (address.Is4() || globalIPv6.Contains(address)) && !slices.ContainsFunc(notPublic, holds)
}
