package socks

import (
	"net"
	"net/netip"
	"strings"
)

// matchesNoProxy reports whether an entry of noProxy, the value of NO_PROXY, matches address, a host:port.
// Neither matcher of x/net fits: httpproxy excludes every loopback address, and proxy.PerHost ignores "*", ".example.com" and ports.
func matchesNoProxy(noProxy, address string) bool {
	host, port := splitOptionalPort(address)
	for entry := range strings.FieldsSeq(strings.ReplaceAll(noProxy, ",", " ")) {
		pattern, entryPort := splitOptionalPort(entry)
		if (entryPort == "" || entryPort == port) && matchesHost(pattern, host) {
			return true
		}
	}
	return false
}

// splitOptionalPort returns the host of address in lower case, without brackets or a trailing dot, and its port or "".
func splitOptionalPort(address string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	return strings.ToLower(strings.TrimSuffix(host, ".")), port
}

// matchesHost reports whether pattern is "*", host, a parent domain of host, or a CIDR range that contains host.
func matchesHost(pattern, host string) bool {
	if pattern == "*" || pattern == host {
		return true
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return strings.HasSuffix("."+host, "."+strings.TrimLeft(pattern, "*."))
	}
	prefix, err := netip.ParsePrefix(pattern)
	return err == nil && prefix.Contains(ip)
}
