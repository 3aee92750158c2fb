// Package socks opens TCP connections through the SOCKS5 proxy that ALL_PROXY names.
package socks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"syscall"

	"golang.org/x/net/proxy"
)

const defaultPort = "1080"

// Proxy is the SOCKS5 proxy of the environment. A nil *Proxy is used for no address.
type Proxy struct {
	// Variable is the name of the environment variable that selects the proxy.
	Variable string
	// Address is the proxy's host:port, or "" if the value of Variable is invalid.
	Address string

	auth    *proxy.Auth
	noProxy string
}

// Error is a failure to connect through a proxy. Its text names the proxy and the next step, and has no password.
type Error struct{ message string }

func (e *Error) Error() string { return e.message }

// LookupProxy returns the proxy that ALL_PROXY or all_proxy names, or nil if the value is not a SOCKS URL.
// An invalid SOCKS URL is reported by DialContext, so that it does not affect an address in NO_PROXY.
func LookupProxy(lookupVariable func(name string) string) *Proxy {
	variable := "ALL_PROXY"
	if lookupVariable(variable) == "" {
		variable = "all_proxy"
	}
	rawURL := strings.TrimSpace(lookupVariable(variable))
	scheme, _, hasScheme := strings.Cut(strings.ToLower(rawURL), "://")
	if !hasScheme || !strings.HasPrefix(scheme, "socks") {
		if rawURL != "" {
			slog.Debug("ignored a proxy that is not a SOCKS URL", "variable", variable)
		}
		return nil
	}
	p := &Proxy{Variable: variable, noProxy: cmp.Or(lookupVariable("NO_PROXY"), lookupVariable("no_proxy"))}
	parsed, err := url.Parse(rawURL)
	isSOCKS5 := scheme == "socks5" || scheme == "socks5h" || scheme == "socks"
	// An unescaped / ? or # in a password ends the host early, so the host would be a part of the credentials.
	if err != nil || !isSOCKS5 || parsed.Hostname() == "" || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return p // err is not logged, because it quotes the password
	}
	p.Address = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort))
	if parsed.User != nil {
		password, _ := parsed.User.Password()
		p.auth = &proxy.Auth{User: parsed.User.Username(), Password: password}
	}
	return p
}

// IsUsedFor reports whether a connection to address, a host:port, goes through the proxy.
func (p *Proxy) IsUsedFor(address string) bool {
	return p != nil && !matchesNoProxy(p.noProxy, address)
}

// Password returns the proxy's password for redaction, or "".
func (p *Proxy) Password() string {
	if p == nil || p.auth == nil {
		return ""
	}
	return p.auth.Password
}

// DialContext connects to address through the proxy, which resolves its host name. Every error is an *Error.
func (p *Proxy) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if p.Address == "" {
		return nil, &Error{fmt.Sprintf("%s is not a valid SOCKS5 URL; write it as socks5h://user:password@host:1080, "+
			"and percent-encode any / ? # %% or space in the password", p.Variable)}
	}
	dialer, err := proxy.SOCKS5("tcp", p.Address, p.auth, nil)
	if err != nil {
		return nil, p.translateError(err)
	}
	slog.Debug("connecting through the SOCKS proxy", "proxy", p.Address, "host", address)
	conn, err := dialer.(proxy.ContextDialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, p.translateError(err)
	}
	return conn, nil
}

// translateError converts an error of x/net/proxy, which has no exported types for the replies of a proxy.
func (p *Proxy) translateError(err error) *Error {
	cause := cmp.Or(errors.Unwrap(err), err)
	operationErr, isOperationErr := errors.AsType[*net.OpError](cause)
	netErr, isNetErr := errors.AsType[net.Error](cause)
	const checkDestination = "check that the proxy can reach that host and port, or add the host to NO_PROXY"
	var problem string
	switch {
	case isOperationErr && operationErr.Op == "dial":
		problem = fmt.Sprintf("is unreachable (%v); start it, as with `ssh -D`, or unset %s", operationErr.Err, p.Variable)
	case isNetErr && netErr.Timeout():
		problem = "timed out; check that it is a SOCKS5 proxy, and that it can reach that host and port"
	case strings.Contains(cause.Error(), "authentication"), strings.Contains(cause.Error(), "username/password"):
		problem = fmt.Sprintf("refused the login (%v); check the user and password in %s", cause, p.Variable)
	case strings.Contains(cause.Error(), "protocol version"):
		problem = "did not respond with SOCKS5; check the port in " + p.Variable
	case errors.Is(cause, io.EOF), errors.Is(cause, syscall.ECONNRESET): // OpenSSH sends no reply if it cannot connect.
		problem = "closed the connection; " + checkDestination
	default:
		problem = fmt.Sprintf("refused the connection (%s); %s", strings.TrimPrefix(cause.Error(), "unknown error "), checkDestination)
	}
	return &Error{fmt.Sprintf("the SOCKS proxy %s (%s) %s", p.Address, p.Variable, problem)}
}
