// Package brokererr defines the kinds of broker error that callers test with errors.Is, and formats connection errors for the user.
package brokererr

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/socks"
)

// Error kinds, for use with errors.Is.
var (
	ErrNotFound    = errors.New("not found")
	ErrForbidden   = errors.New("forbidden")
	ErrLogin       = errors.New("login refused")
	ErrUnreachable = errors.New("unreachable")
	ErrInternal    = errors.New("internal error")
	ErrProxy       = errors.New("a proxy changes request paths")
)

// ErrNoManagementTag is the ErrForbidden for a user that has no tag for the management API.
var ErrNoManagementTag = fmt.Errorf("no management tag: %w", ErrForbidden)

// kindError is a message for the user that errors.Is matches with its kind.
type kindError struct {
	kind    error
	message string
}

func (e kindError) Error() string { return e.message }
func (e kindError) Unwrap() error { return e.kind }

// Newf returns an error with a formatted message. errors.Is matches it with kind, whose own text is not included.
func Newf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Sprintf(format, args...)}
}

// ReplyCode returns the AMQP reply code of err, or 0 if it has none.
func ReplyCode(err error) int {
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		return e.Code
	}
	return 0
}

// HasNonLatin1 reports whether name contains a rune above U+00FF. For such a name, some RabbitMQ versions
// close the connection with INTERNAL_ERROR (541) instead of returning a channel error.
func HasNonLatin1(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxLatin1 })
}

// ReplyText returns the AMQP reply text of err without its code name, or the message of any other error.
func ReplyText(err error) string {
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		if _, text, found := strings.Cut(e.Reason, " - "); found {
			return text
		}
		return e.Reason
	}
	return err.Error()
}

// NewUnreachable returns an ErrUnreachable for err, a failure to connect to service at host.
// refusedHint is the next step for the user if the connection was refused.
func NewUnreachable(service, host string, err error, refusedHint string) error {
	newError := func(format string, args ...any) error {
		return Newf(ErrUnreachable, "cannot reach %s at %s: %s", service, host, fmt.Sprintf(format, args...))
	}
	if e, ok := errors.AsType[*socks.Error](err); ok {
		return newError("%v", e)
	}
	if e, ok := errors.AsType[x509.HostnameError](err); ok {
		return newError("its certificate is not valid for %s (it names %s); connect with one of those names, or set tls_server_name",
			e.Host, formatCertificateNames(e.Certificate))
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return newError("its certificate is signed by an unknown authority; set ca_file to the CA that issued it")
	}
	if e, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		if e.Reason == x509.Expired {
			return newError("its certificate has expired or is not yet valid (%s); renew it, or check this machine's clock", e.Detail)
		}
		return newError("its certificate is invalid (%v); reissue the certificate", e)
	}
	// net/http and crypto/tls have no exported type for a plain HTTP response or for a TLS alert.
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok || strings.Contains(err.Error(), "HTTP response to HTTPS client") {
		return newError("that port does not use TLS; check the scheme and the port")
	}
	if _, alert, ok := strings.Cut(err.Error(), "remote error: tls: "); ok {
		return newError("it refused the TLS handshake (%s); set cert_file and key_file to a client certificate that it trusts", strings.Trim(alert, `"`))
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return newError("no such host; check the host name, DNS and your VPN connection")
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return newError("connection refused; %s", refusedHint)
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return newError("timed out; check the address, the firewall and the broker's load")
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return newError("%s; check the scheme and the port", ReplyText(err))
}

func formatCertificateNames(c *x509.Certificate) string {
	names := c.DNSNames
	for _, ip := range c.IPAddresses {
		names = append(names, ip.String())
	}
	if len(names) == 0 {
		return "no host"
	}
	return strings.Join(names, ", ")
}
