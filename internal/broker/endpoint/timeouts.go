package endpoint

import "time"

const (
	// ConnectTimeout bounds a TCP or TLS connect.
	ConnectTimeout = 5 * time.Second
	// ReplyTimeout bounds one request. A busy broker can take this long to list its queues.
	ReplyTimeout = 30 * time.Second
)
