package amqpconn

import (
	"bufio"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/spillway-mq/spillway/internal/amqpframe"
)

// bufferSize, in bytes, is the size of the read buffer and the number of pending bytes at which Write blocks.
const bufferSize = 256 << 10

// bufferedConn batches the writes of a connection. amqp091-go flushes after every publish and every ack.
// bufferedConn sends the bytes written during one system call in the next one, which reduces CPU use on both peers.
type bufferedConn struct {
	net.Conn
	frameReader *amqpframe.Reader
	readLock    sync.RWMutex // Read blocks while the write lock is held

	mu           sync.Mutex
	stateChanged *sync.Cond
	encoder      *amqpframe.Encoder
	pending      []byte
	err          error
}

func newBufferedConn(conn net.Conn) *bufferedConn {
	reader := amqpframe.NewReader(bufio.NewReaderSize(&coalescingReader{Reader: conn}, bufferSize))
	c := &bufferedConn{Conn: conn, frameReader: reader, encoder: amqpframe.NewEncoder(reader)}
	c.stateChanged = sync.NewCond(&c.mu)
	go c.runFlushLoop()
	return c
}

func (c *bufferedConn) Read(p []byte) (int, error) {
	c.readLock.RLock()
	source := c.frameReader
	c.readLock.RUnlock()
	n, err := source.Read(p)
	if err != nil {
		c.recordError(err)
	}
	return n, err
}

func (c *bufferedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && len(c.pending) >= bufferSize {
		c.stateChanged.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.pending = c.encoder.Append(c.pending, p)
	c.stateChanged.Broadcast()
	return len(p), nil
}

// runFlushLoop writes the pending bytes to the socket until an error is recorded.
func (c *bufferedConn) runFlushLoop() {
	var batch []byte
	var detector bulkTransferDetector
	for {
		c.mu.Lock()
		for c.err == nil && len(c.pending) == 0 {
			c.stateChanged.Wait()
		}
		isStopped := c.err != nil
		batch, c.pending = c.pending, batch[:0]
		c.stateChanged.Broadcast()
		c.mu.Unlock()
		if isStopped {
			return
		}
		if _, err := c.Conn.Write(batch); err != nil {
			c.recordError(err) // reads continue, because the peer may have sent the reason
		}
		detector.delayIfBulk(len(batch))
	}
}

// recordError stores the first error. A specific error replaces one that only reports a closed connection.
func (c *bufferedConn) recordError(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil || IsConnectionClosed(c.err) && !IsConnectionClosed(err) {
		c.err = err
	}
	c.stateChanged.Broadcast()
}

// IsConnectionClosed reports whether err means only that one of the peers closed or reset the socket.
func IsConnectionClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// transportError returns the TCP or TLS error, such as a TLS alert, that amqp091-go reports only as a closed connection.
func (c *bufferedConn) transportError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil || IsConnectionClosed(c.err) {
		return nil
	}
	return c.err
}

func (c *bufferedConn) Close() error {
	c.recordError(net.ErrClosed)
	return c.Conn.Close()
}
