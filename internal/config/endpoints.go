package config

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

var defaultPorts = map[string]int{"amqp": 5672, "amqps": 5671, "http": 80, "https": 443}

// Endpoints is the AMQP and management addresses of a context in normal form, without credentials.
type Endpoints struct {
	AMQP, API []Endpoint
	Vhost     string
}

// Endpoint is one address. Host is in lower case, and is "localhost" for every loopback address.
type Endpoint struct {
	Host string
	Port int
	Path string
	TLS  bool
}

// ParseEndpoints normalizes the context's url and api. It runs no command and does no I/O.
func (c Context) ParseEndpoints() (Endpoints, error) {
	address, err := endpoint.ParseAddress(c.URL, c.API)
	if err != nil {
		return Endpoints{}, err
	}
	return Endpoints{normalizeURLs(address.AMQP), normalizeURLs(address.API), address.Vhost}, nil
}

func normalizeURLs(urls []*url.URL) []Endpoint {
	endpoints := make([]Endpoint, len(urls))
	for i, u := range urls {
		port, err := strconv.Atoi(u.Port())
		if err != nil {
			port = defaultPorts[u.Scheme]
		}
		endpoints[i] = Endpoint{normalizeHost(u.Hostname()), port, u.Path, strings.HasSuffix(u.Scheme, "s")}
	}
	return endpoints
}

func normalizeHost(host string) string {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return host
	}
	ip = ip.Unmap()
	if ip.IsLoopback() || ip.IsUnspecified() {
		return "localhost"
	}
	return ip.String()
}

// Overlaps reports whether e and other have an AMQP node or a management URL in common. It ignores the vhost.
func (e Endpoints) Overlaps(other Endpoints) bool {
	return containsAny(e.AMQP, other.AMQP) || containsAny(e.API, other.API)
}

func containsAny[T comparable](list, values []T) bool {
	return slices.ContainsFunc(values, func(value T) bool { return slices.Contains(list, value) })
}

// OverlapsByDNS reports whether an AMQP node of e and one of other resolve to the same IP address and port.
// TLS and HTTP endpoints are not compared, because a proxy can route one IP address to several brokers by host name.
func (e Endpoints) OverlapsByDNS(ctx context.Context, other Endpoints) bool {
	for _, a := range e.AMQP {
		for _, b := range other.AMQP {
			if a.Port == b.Port && !a.TLS && !b.TLS && containsAny(resolveHost(ctx, a.Host), resolveHost(ctx, b.Host)) {
				return true
			}
		}
	}
	return false
}

// resolveHost returns the normalized IP addresses of host, or none if the lookup fails.
func resolveHost(ctx context.Context, host string) []string {
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	debuglog.IgnoreError("resolve host name", err)
	for i, address := range addresses {
		addresses[i] = normalizeHost(address)
	}
	return addresses
}
