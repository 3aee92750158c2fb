package endpoint

import (
	"context"
	"net"
	"net/url"
)

var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671", "http": "80", "https": "443"}

// FormatHostPort returns host:port for node, with the default port of its scheme if it has none.
func FormatHostPort(node *url.URL) string {
	if node.Port() != "" {
		return node.Host
	}
	return net.JoinHostPort(node.Hostname(), defaultPorts[node.Scheme])
}

// DialContext connects to address within ConnectTimeout: through a.Proxy if it is used for address, and otherwise directly.
func (a Address) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	if a.Proxy.IsUsedFor(address) {
		return a.Proxy.DialContext(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
