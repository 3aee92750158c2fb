package broker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

func TestDialSuggestsClientCertificateWhenTLSPeerCloses(t *testing.T) {
	tlsServer := httptest.NewTLSServer(nil)
	defer tlsServer.Close()
	for phase, wrapConn := range map[string]func(net.Conn) net.Conn{
		"during the handshake": func(c net.Conn) net.Conn { return c },
		"after the handshake":  func(c net.Conn) net.Conn { return tls.Server(c, tlsServer.TLS) },
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			defer listener.Close()
			if conn, err := listener.Accept(); err == nil {
				_, _ = wrapConn(conn).Read(make([]byte, 4096))
				_ = conn.Close()
			}
		}()
		address, _ := endpoint.ParseAddress([]string{"amqps://" + listener.Addr().String()}, nil)
		address.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		address.TLS.RootCAs.AddCert(tlsServer.Certificate())
		_, err = NewClient(address).Dial(t.Context(), "test")
		if !errors.Is(err, brokererr.ErrUnreachable) || !strings.Contains(err.Error(), "cert_file") {
			t.Errorf("%s: %v", phase, err)
		}
	}
}
