package setup

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// checkToken reports when the token expires and whether it can be refreshed. It records nothing for a password login.
func (r *doctorRequest) checkToken(ctx context.Context) {
	tokens := r.environment.Client.Tokens
	if tokens == nil {
		return
	}
	isReplaced, refreshErr := tokens.Refresh(ctx)
	expiry, isExpired := tokens.DescribeExpiry()
	r.recordCheck("token", !isExpired, expiry, expiry, "log in again, so that token_command prints a valid token")
	if isExpired && refreshErr == nil {
		return
	}
	detail := "token_command printed the same token again; a move stops before the expiry unless it prints a new one by then"
	if isReplaced {
		detail = "token_command printed a new token"
	}
	r.recordCheck("token-refresh", refreshErr == nil, detail, fmt.Sprint(refreshErr),
		"make token_command print a valid token without a terminal, for example from a refresh token or client credentials")
}

// checkProxy reports the proxies in use, and whether the SOCKS proxy reaches a node of each service. It records nothing if none is set.
func (r *doctorRequest) checkProxy(ctx context.Context) {
	client := r.environment.Client
	apiNodes := client.API
	if httpProxy := management.LookupHTTPProxy(client.API[0]); httpProxy != nil {
		apiNodes = nil
		r.recordCheck("http-proxy", true, "the management API uses "+httpProxy.Host+" (HTTP_PROXY or HTTPS_PROXY); AMQP does not", "", "")
	}
	if client.Proxy == nil {
		return
	}
	var reachedAddresses []string
	for _, nodes := range [][]*url.URL{client.AMQP, apiNodes} {
		address, err := r.findNodeThroughProxy(ctx, nodes)
		if err != nil {
			r.recordCheck("proxy", false, "", fmt.Sprintf("cannot reach %s: %v", address, err), formatProxyFix(client.Proxy.Variable, nodes[0]))
			return
		}
		reachedAddresses = append(reachedAddresses, address)
	}
	reachedAddresses = slices.DeleteFunc(reachedAddresses, func(address string) bool { return address == "" })
	detail := client.Proxy.Variable + " is not used: NO_PROXY excludes the broker"
	if len(reachedAddresses) > 0 {
		detail = fmt.Sprintf("the SOCKS proxy %s (%s) reaches %s", client.Proxy.Address, client.Proxy.Variable, strings.Join(reachedAddresses, " and "))
	}
	r.recordCheck("proxy", true, detail, "", "")
}

// findNodeThroughProxy returns the host:port of the first of nodes that the SOCKS proxy reaches, or "" if it is used for none.
// If it reaches none, the result is the last address and its error.
func (r *doctorRequest) findNodeThroughProxy(ctx context.Context, nodes []*url.URL) (lastAddress string, lastErr error) {
	client := r.environment.Client
	for _, node := range nodes {
		address := endpoint.FormatHostPort(node)
		if !client.Proxy.IsUsedFor(address) {
			continue
		}
		socket, err := client.DialContext(ctx, "tcp", address)
		if err == nil {
			debuglog.IgnoreError("close the socket", socket.Close())
			return address, nil
		}
		lastAddress, lastErr = address, err
	}
	return lastAddress, lastErr
}

func formatProxyFix(variable string, node *url.URL) string {
	return fmt.Sprintf("ssh -fN -D 1080 BASTION && export %s=socks5h://127.0.0.1:1080   # or connect directly: export %s",
		variable, text.ShellJoin("NO_PROXY="+node.Hostname()))
}
