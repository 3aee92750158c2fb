package tcpproxy

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
)

// Values of RFC 1928 and RFC 1929.
const (
	socksVersion        = 5
	loginVersion        = 1
	methodPassword      = 2
	methodNotAcceptable = 0xff
	addressTypeDomain   = 3
	replyNotAllowed     = 2
)

// SOCKSServer is a SOCKS5 server that requires a password. It connects only to the addresses in its routes.
type SOCKSServer struct {
	// Address is the loopback host:port on which it listens.
	Address string

	password string
	routes   map[string]string

	mu                 sync.Mutex
	requestedAddresses []string
}

// StartSOCKSServer serves until the test ends. routes maps a requested host:port to the loopback address that it stands for.
func StartSOCKSServer(t testing.TB, password string, routes map[string]string) *SOCKSServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	server := &SOCKSServer{Address: listener.Addr().String(), password: password, routes: routes}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go server.serveClient(client)
		}
	}()
	return server
}

// ListRequestedAddresses returns the distinct addresses that clients have requested, sorted.
func (s *SOCKSServer) ListRequestedAddresses() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(s.requestedAddresses)))
}

func (s *SOCKSServer) serveClient(client net.Conn) {
	defer client.Close()
	reader := bufio.NewReader(client)
	if !s.authenticateClient(reader, client) {
		return
	}
	address := readRequestedAddress(reader)
	s.mu.Lock()
	s.requestedAddresses = append(s.requestedAddresses, address)
	s.mu.Unlock()
	reply := []byte{socksVersion, 0, 0, 1, 0, 0, 0, 0, 0, 0}
	if s.routes[address] == "" {
		reply[1] = replyNotAllowed
		_, _ = client.Write(reply)
		return
	}
	upstream, err := net.Dial("tcp", s.routes[address])
	if err != nil {
		return // as OpenSSH does
	}
	_, _ = client.Write(reply)
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, reader)
	}()
	_, _ = io.Copy(client, upstream)
}

func (s *SOCKSServer) authenticateClient(reader io.Reader, client io.Writer) bool {
	readBytes(reader, 1) // version
	if !slices.Contains(readLengthPrefixed(reader), methodPassword) {
		_, _ = client.Write([]byte{socksVersion, methodNotAcceptable})
		return false
	}
	_, _ = client.Write([]byte{socksVersion, methodPassword})
	readBytes(reader, 1)       // version
	readLengthPrefixed(reader) // user
	if string(readLengthPrefixed(reader)) != s.password {
		_, _ = client.Write([]byte{loginVersion, 1})
		return false
	}
	_, _ = client.Write([]byte{loginVersion, 0})
	return true
}

// readRequestedAddress reads a CONNECT request for a domain name or an IPv4 address.
func readRequestedAddress(reader io.Reader) string {
	var host string
	if readBytes(reader, 4)[3] == addressTypeDomain {
		host = string(readLengthPrefixed(reader))
	} else {
		host = net.IP(readBytes(reader, net.IPv4len)).String()
	}
	return net.JoinHostPort(host, strconv.Itoa(int(binary.BigEndian.Uint16(readBytes(reader, 2)))))
}

// readBytes returns zeros for the bytes that a closed connection did not send.
func readBytes(reader io.Reader, count int) []byte {
	data := make([]byte, count)
	_, _ = io.ReadFull(reader, data)
	return data
}

func readLengthPrefixed(reader io.Reader) []byte {
	return readBytes(reader, int(readBytes(reader, 1)[0]))
}
