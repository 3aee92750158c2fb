// Package tcpproxy provides a loopback TCP proxy that adds latency and drops connections.
package tcpproxy

import (
	"net"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/scenario"
)

// Proxy forwards connections from Port to another loopback port.
type Proxy struct {
	Port int

	listener net.Listener
	mu       sync.Mutex
	conns    []net.Conn
}

// NewProxy starts a proxy to port that adds delay in each direction.
// A new connection forwards nothing for one round trip, which is the duration of a TCP handshake on a real link.
func NewProxy(port int, delay time.Duration) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{Port: listener.Addr().(*net.TCPAddr).Port, listener: listener}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
			if err != nil {
				_ = client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, server)
			p.mu.Unlock()
			time.AfterFunc(2*delay, func() {
				go scenario.CopyWithDelay(client, server, delay)
				scenario.CopyWithDelay(server, client, delay)
			})
		}
	}()
	return p, nil
}

// DropConnections drops every connection. New ones are still accepted.
func (p *Proxy) DropConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		_ = c.Close()
	}
	p.conns = nil
}

// Close stops the listener and drops every connection.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.DropConnections()
}
