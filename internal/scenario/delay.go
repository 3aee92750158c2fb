package scenario

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// newDialer returns a dial function that adds a one-way delay. Its connections close when ctx ends.
func newDialer(ctx context.Context, delay time.Duration) func(network, addr string) (net.Conn, error) {
	return func(network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { debuglog.IgnoreError("close workload connection", conn.Close()) })
		if delay == 0 {
			return conn, nil
		}
		clientEnd, proxyEnd := net.Pipe()
		go CopyWithDelay(conn, proxyEnd, delay)
		go CopyWithDelay(proxyEnd, conn, delay)
		return clientEnd, nil
	}
}

// These sizes are large enough that buffering does not limit the bandwidth.
const (
	maxPendingChunks = 4096
	maxChunkBytes    = 64 << 10
)

// CopyWithDelay copies src to dst, and writes each chunk delay after it was read.
func CopyWithDelay(dst io.WriteCloser, src io.ReadCloser, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, maxPendingChunks)
	go func() {
		defer close(chunks)
		buf := make([]byte, maxChunkBytes)
		for {
			n, err := src.Read(buf)
			if err != nil {
				debuglog.IgnoreError("read delayed source", err)
				return
			}
			chunks <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(delay)}
		}
	}()
	for p := range chunks {
		time.Sleep(time.Until(p.due))
		if _, err := dst.Write(p.data); err != nil {
			debuglog.IgnoreError("write delayed chunk", err)
			debuglog.IgnoreError("close delayed source", src.Close())
		}
	}
	debuglog.IgnoreError("close delayed destination", dst.Close())
}
