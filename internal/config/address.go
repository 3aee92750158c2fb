package config

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// ResolveAddress returns the URLs, TLS settings and credentials of the context. It runs token_command or password_command.
// The caller must close the Tokens of the address.
func (c Context) ResolveAddress(ctx context.Context) (endpoint.Address, error) {
	return c.resolveAddress(ctx, false)
}

// ResolveAddressWithoutTerminal is ResolveAddress for a caller that uses the terminal: token_command cannot prompt.
func (c Context) ResolveAddressWithoutTerminal(ctx context.Context) (endpoint.Address, error) {
	return c.resolveAddress(ctx, true)
}

func (c Context) resolveAddress(ctx context.Context, isTerminalInUse bool) (endpoint.Address, error) {
	if c.History != "" && len(c.URL)+len(c.API) == 0 {
		return endpoint.Address{}, fmt.Errorf("context %q has only history, which serves --at and incidents; add url or api to reach a broker", c.Name)
	}
	a, err := endpoint.ParseAddress(c.URL, c.API)
	if err != nil {
		return a, err
	}
	if len(a.AMQP) > 0 {
		// The query parameters that RabbitMQ defines for TLS.
		query := a.AMQP[0].Query()
		c.CAFile, c.CertFile = cmp.Or(c.CAFile, query.Get("cacertfile")), cmp.Or(c.CertFile, query.Get("certfile"))
		c.KeyFile, c.TLSServerName = cmp.Or(c.KeyFile, query.Get("keyfile")), cmp.Or(c.TLSServerName, query.Get("server_name_indication"))
	}
	a.TLS, err = c.loadTLSConfig()
	if err != nil {
		return a, err
	}
	if len(c.TokenCommand) > 0 {
		a.Tokens, err = newTokenSource(ctx, c.TokenCommand, isTerminalInUse)
	} else if len(c.PasswordCommand) > 0 {
		var password string
		password, err = secretCommand{key: "password_command", argv: c.PasswordCommand}.run(ctx)
		a.SetPassword(password)
	}
	return a, err
}

// ResolveHistorySecrets runs history_token_command or history_password_command. Both results are "" if neither is set.
func (c Context) ResolveHistorySecrets(ctx context.Context) (token, password string, err error) {
	if len(c.HistoryTokenCommand) > 0 {
		token, err = secretCommand{key: "history_token_command", argv: c.HistoryTokenCommand}.run(ctx)
	} else if len(c.HistoryPasswordCommand) > 0 {
		password, err = secretCommand{key: "history_password_command", argv: c.HistoryPasswordCommand}.run(ctx)
	}
	return token, password, err
}

func (c Context) loadTLSConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: c.TLSServerName, MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read ca_file: %w; check the path, which is relative to the directory of the config file", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(pem, []byte("\ufeff"))) {
			return nil, fmt.Errorf("ca_file %s contains no PEM certificate; convert it with `openssl x509 -inform der`", c.CAFile)
		}
	}
	if c.CertFile != "" || c.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(c.CertFile, cmp.Or(c.KeyFile, c.CertFile))
		if err != nil {
			return nil, fmt.Errorf("cannot use cert_file and key_file: %w; they must be a PEM certificate and its unencrypted key", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
