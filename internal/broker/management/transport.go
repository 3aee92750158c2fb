package management

import (
	"net/http"
	"net/url"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// proxyTransport gives HTTP_PROXY and HTTPS_PROXY precedence over ALL_PROXY. The HTTP proxy itself is dialed directly.
type proxyTransport struct{ withHTTPProxy, withoutHTTPProxy *http.Transport }

func newProxyTransport(a endpoint.Address) proxyTransport {
	withoutHTTPProxy := &http.Transport{
		DialContext:         a.DialContext,
		TLSClientConfig:     a.TLS,
		TLSHandshakeTimeout: endpoint.ConnectTimeout,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     idleConnectionTimeout,
		DisableCompression:  true, // compression would use broker CPU during an incident
	}
	withHTTPProxy := withoutHTTPProxy.Clone()
	withHTTPProxy.Proxy = http.ProxyFromEnvironment
	withHTTPProxy.DialContext = endpoint.Address{}.DialContext
	return proxyTransport{withHTTPProxy: withHTTPProxy, withoutHTTPProxy: withoutHTTPProxy}
}

func (t proxyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	proxyURL, err := http.ProxyFromEnvironment(req)
	if proxyURL != nil || err != nil {
		return t.withHTTPProxy.RoundTrip(req)
	}
	return t.withoutHTTPProxy.RoundTrip(req)
}

// LookupHTTPProxy returns the proxy that HTTP_PROXY or HTTPS_PROXY selects for apiURL, or nil.
func LookupHTTPProxy(apiURL *url.URL) *url.URL {
	proxyURL, err := http.ProxyFromEnvironment(&http.Request{URL: apiURL})
	debuglog.IgnoreError("look up the HTTP proxy", err)
	return proxyURL
}
