package e2e

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// commandTimeout ends a command that hangs after a fault.
const commandTimeout = 2 * time.Minute

// bodyPrefix starts the body of every numbered message.
var bodyPrefix = []byte(`{"n":`)

// breakpoint selects the message body before which a breakpointProxy pauses.
type breakpoint struct {
	bodyNumber int
	// countDeliveries includes bodies sent by the broker. Otherwise only published bodies are counted.
	countDeliveries bool
}

// breakpointProxy is a loopback AMQP proxy that pauses once, so that a fault is injected at a message and not after a delay.
type breakpointProxy struct {
	breakpoint
	bodyCount       atomic.Int64
	paused, resumed chan struct{}

	mutex       sync.Mutex
	connections []net.Conn
}

// startBreakpointProxy returns a user who reaches the broker through a new proxy.
func (u *testClient) startBreakpointProxy(at breakpoint) (*testClient, *breakpointProxy) {
	u.T.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.RequireNoError(u.T, err)
	proxy := &breakpointProxy{breakpoint: at, paused: make(chan struct{}), resumed: make(chan struct{})}
	u.T.Cleanup(func() {
		_ = listener.Close()
		proxy.closeConnections()
	})
	brokerAddress := fmt.Sprint("127.0.0.1:", u.AMQPPort)
	go proxy.acceptConnections(listener, brokerAddress)
	return u.withEnv("SPILLWAY_URL=" + strings.Replace(u.URL(), brokerAddress, listener.Addr().String(), 1)), proxy
}

func (p *breakpointProxy) acceptConnections(listener net.Listener, brokerAddress string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", brokerAddress)
		if err != nil {
			_ = client.Close()
			continue
		}
		p.mutex.Lock()
		p.connections = append(p.connections, client, server)
		p.mutex.Unlock()
		go p.copyStream(server, client, true)
		go p.copyStream(client, server, p.countDeliveries)
	}
}

// copyStream copies source to destination. A bodyPrefix that spans two reads is not counted, which only delays the pause.
func (p *breakpointProxy) copyStream(destination, source net.Conn, countBodies bool) {
	defer destination.Close()
	buffer := make([]byte, 4096)
	for {
		size, err := source.Read(buffer)
		if err != nil {
			return
		}
		if countBodies {
			p.pauseAtBreakpoint(bytes.Count(buffer[:size], bodyPrefix))
		}
		_, err = destination.Write(buffer[:size])
		if err != nil {
			return
		}
	}
}

func (p *breakpointProxy) pauseAtBreakpoint(newBodyCount int) {
	total := int(p.bodyCount.Add(int64(newBodyCount)))
	if total >= p.bodyNumber && total-newBodyCount < p.bodyNumber {
		close(p.paused)
		<-p.resumed
	}
}

// closeConnections drops every connection. New connections are still accepted.
func (p *breakpointProxy) closeConnections() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, connection := range p.connections {
		_ = connection.Close()
	}
	p.connections = nil
}

// waitWithFault waits for command to exit, calls injectFault if it reaches the breakpoint, and reports whether it did.
func (p *breakpointProxy) waitWithFault(command *process, injectFault func()) bool {
	killTimer := time.AfterFunc(commandTimeout, func() { _ = command.Process.Kill() })
	defer killTimer.Stop()
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait() // The caller checks the exit code.
	}()
	resume := sync.OnceFunc(func() { close(p.resumed) })
	defer resume()
	select {
	case <-exited:
		return false
	case <-p.paused:
	}
	injectFault()
	resume()
	<-exited
	return true
}
