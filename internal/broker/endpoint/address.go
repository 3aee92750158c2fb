// Package endpoint parses broker addresses and credentials, redacts secrets, and names the objects that Spillway declares.
package endpoint

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/oauth"
	"github.com/spillway-mq/spillway/internal/broker/socks"
)

// Prefix starts the name of every broker object that Spillway declares, so that one permission pattern matches all of them.
const Prefix = "spillway."

// DefaultURL is the broker URL when none is configured.
const DefaultURL = "amqp://guest:guest@localhost:5672/"

// Login is a user name and a password. String returns only the user name.
type Login struct{ User, Password string }

func (l Login) String() string { return l.User }

// Address is the URLs of a cluster and the credentials for it. The URLs contain no credentials.
type Address struct {
	AMQP     []*url.URL // nodes, tried in order; empty if only the management API is configured
	API      []*url.URL
	Vhost    string
	Login    Login
	APILogin Login
	Tokens   *oauth.Source // bearer tokens, which replace both passwords; may be nil
	TLS      *tls.Config
	Proxy    *socks.Proxy // may be nil
}

// ParseAddress parses lists of AMQP and management API URLs. Either list may be empty.
func ParseAddress(amqpURLs, apiURLs []string) (Address, error) {
	a := Address{Vhost: "/", Login: Login{"guest", "guest"}}
	if len(amqpURLs)+len(apiURLs) == 0 {
		amqpURLs = []string{DefaultURL}
	}
	for i, raw := range amqpURLs {
		u, login, err := parseURL(raw, "amqp", "amqp://user:password@host:5672/vhost")
		if err != nil {
			return a, fmt.Errorf("the broker's URL %w", err)
		}
		if i == 0 {
			a.Vhost = cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")
			a.Login = cmp.Or(login, a.Login)
		}
		u.Path, u.RawPath = "", ""
		a.AMQP = append(a.AMQP, u)
	}
	for _, raw := range apiURLs {
		u, login, err := parseURL(raw, "http", "http://host:15672")
		if err != nil {
			return a, fmt.Errorf("the management API's URL %w", err)
		}
		a.APILogin = cmp.Or(a.APILogin, login)
		// Accept a URL copied from a browser, or one that ends in /api.
		u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/api")
		u.RawPath, u.RawQuery, u.Fragment = "", "", ""
		a.API = append(a.API, u)
	}
	if len(apiURLs) == 0 {
		for _, node := range a.AMQP {
			a.API = append(a.API, deriveManagementURLs(node)...)
		}
	}
	return a, nil
}

// deriveManagementURLs returns the default management API URLs on the host of an AMQP node.
func deriveManagementURLs(node *url.URL) []*url.URL {
	buildURL := func(scheme, port string) *url.URL {
		return &url.URL{Scheme: scheme, Host: net.JoinHostPort(node.Hostname(), port)}
	}
	if node.Scheme == "amqps" {
		return []*url.URL{buildURL("https", "15671"), buildURL("https", "443")}
	}
	return []*url.URL{buildURL("http", "15672")}
}

// parseURL returns raw without its credentials, and the credentials. Its errors never quote raw, which may contain a password.
func parseURL(raw, scheme, example string) (*url.URL, Login, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	// An unescaped / ? or # in a password ends the host early, so the @ appears in the path, query or fragment.
	if err != nil || (u.User == nil || u.Fragment != "") && strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") && u.Host != "" {
		return nil, Login{}, errors.New("cannot be parsed: write it as " + example + ", and percent-encode any / ? # % or space in the password")
	}
	if u.Scheme != scheme && u.Scheme != scheme+"s" || u.Hostname() == "" {
		return nil, Login{}, fmt.Errorf("must start with %s:// or %ss:// and name a host, as in %s", scheme, scheme, example)
	}
	password, _ := u.User.Password()
	login := Login{u.User.Username(), password}
	u.User = nil
	return u, login, nil
}

// ManagementLogin returns the credentials for the management API: APILogin if it is set, and otherwise Login.
func (a Address) ManagementLogin() Login {
	if a.APILogin.User == "" {
		return a.Login
	}
	if a.APILogin.Password == "" && a.APILogin.User == a.Login.User {
		return a.Login
	}
	return a.APILogin
}

// User returns the AMQP user name, or the management API user name if there is no AMQP address.
func (a Address) User() string {
	if len(a.AMQP) == 0 {
		return a.ManagementLogin().User
	}
	return a.Login.User
}

// Host returns the host of the first node, for display.
func (a Address) Host() string {
	if len(a.AMQP) > 0 {
		return a.AMQP[0].Host
	}
	return a.API[0].Host
}

// URL returns the AMQP URL of the first node, with the user and vhost but no password.
func (a Address) URL() string {
	if len(a.AMQP) == 0 {
		return ""
	}
	u := url.URL{Scheme: a.AMQP[0].Scheme, Host: a.AMQP[0].Host, User: url.User(a.Login.User)}
	return u.String() + "/" + url.PathEscape(a.Vhost)
}

// NeedsPassword reports whether a user has no password, token or client certificate.
func (a Address) NeedsPassword() bool {
	hasClientCertificate := a.TLS != nil && len(a.TLS.Certificates) > 0
	return a.Tokens == nil && (a.ManagementLogin().Password == "" || len(a.AMQP) > 0 && a.Login.Password == "" && !hasClientCertificate)
}

// SetPassword sets password for each user that has none, and replaces the default password of guest.
func (a *Address) SetPassword(password string) {
	if a.Login.Password == "" || a.Login == (Login{"guest", "guest"}) {
		a.Login.Password = password
	}
	if a.APILogin.User != "" && a.APILogin.Password == "" {
		a.APILogin.Password = password
	}
}
