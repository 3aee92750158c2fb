package message

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
)

// Failure is where and why a message failed.
type Failure struct {
	// Queue is the queue in which the message failed. It is empty if only Exchange and Key are known.
	Queue string
	// Exchange and Key are the exchange and routing key with which it was published to that queue.
	Exchange, Key string
	Reason        string // the broker's reason, or the framework's name
	Error         string
	At            time.Time
	// Task is the task, actor or message type, and TaskID is the framework's ID of the message. Either is empty if it is not recorded.
	Task, TaskID string
	// Hints is set in place of Queue and Exchange if the origin is recorded ambiguously.
	Hints *OriginHints
}

// OriginHints are the values from which the broker's topology can identify an origin queue.
type OriginHints struct {
	// Routes are the candidates for the route to the queue. A key may be the name of the queue instead of a routing key.
	Routes []OriginRoute
	// Transport is the application's name for the origin, which may also be the name of the queue.
	Transport string
}

// OriginRoute is an exchange and a routing key.
type OriginRoute struct{ Exchange, Key string }

// Errors that ParseFailure returns.
var (
	ErrNoOrigin  = errors.New("no header identifies the origin queue")
	ErrMalformed = errors.New("the x-death header is malformed")
)

// commonErrorHeaders are the headers in which consumers without a framework commonly store the error.
var commonErrorHeaders = []string{"x-error", "x-error-message", "x-exception", "error", "exception"}

var deathHeaders = []string{"x-death", "x-first-death-queue", "x-first-death-reason", "x-first-death-exchange",
	"x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"}

// ParseFailure returns the origin of the message. Even with an error, the result has the other fields that were found.
func (m *Message) ParseFailure() (Failure, error) {
	original, err := m.parseEnvelope()
	if err != nil {
		return Failure{}, err
	}
	m = cmp.Or(original, m)
	var matchBuffer [2]*framework // avoids an allocation for each message
	matches := m.appendFrameworks(matchBuffer[:0])
	failure, err := m.findOrigin(matches)
	for _, fw := range matches {
		if failure.Error == "" {
			failure.Error = joinErrorText(fw.errorType.readFrom(m), fw.errorText.readFrom(m))
		}
		failure.Task = cmp.Or(failure.Task, fw.task.readFrom(m))
		failure.TaskID = cmp.Or(failure.TaskID, fw.taskID.readFrom(m))
	}
	if failure.Error == "" {
		failure.Error = m.findFirstHeader(commonErrorHeaders...)
	}
	return failure, err
}

// appendFrameworks appends the frameworks whose metadata m has, except those with an envelope.
func (m *Message) appendFrameworks(matches []*framework) []*framework {
	for i := range frameworks {
		if fw := &frameworks[i]; fw.unwrap == nil && fw.detect(m) {
			matches = append(matches, fw)
		}
	}
	return matches
}

// findOrigin returns the origin from the envelope, the first of matches that records one, x-death or the queue's name, in that order.
func (m *Message) findOrigin(matches []*framework) (Failure, error) {
	if m.Envelope != nil {
		if !m.Envelope.failure.hasOrigin() {
			return m.Envelope.failure, ErrNoOrigin
		}
		return m.Envelope.failure, nil
	}
	death, err := m.parseXDeath()
	for _, fw := range matches {
		if fw.findOrigin == nil {
			continue
		}
		if origin := fw.findOrigin(m, death); origin.hasOrigin() {
			origin.Reason = cmp.Or(origin.Reason, fw.name)
			origin.Error = joinErrorText(fw.errorType.readFrom(m), fw.errorText.readFrom(m))
			if timestamp := fw.time.readFrom(m); timestamp != "" {
				origin.At = toTime(timestamp)
			}
			return origin, nil
		}
	}
	if errors.Is(err, ErrNoOrigin) {
		for _, suffix := range []string{"_error", "_skipped"} { // MassTransit's queue name suffixes
			if queue, ok := strings.CutSuffix(m.Queue, suffix); ok && queue != "" {
				return Failure{Queue: queue, Exchange: queue, Key: m.inferRoutingKey(queue), Reason: suffix[1:]}, nil
			}
		}
	}
	return death, err
}

func joinErrorText(errorType, errorText string) string {
	if errorType == "" || errorText == "" {
		return errorType + errorText
	}
	return errorType + ": " + errorText
}

func (f Failure) hasOrigin() bool { return f.Queue != "" || f.Exchange != "" || f.Hints != nil }

func (f Failure) isConsumerFailure() bool {
	return f.Reason == "rejected" || f.Reason == "delivery_limit"
}

// hasFailedSinceReplay reports whether death is more recent than the headers of a framework. A replay keeps those, and deletes x-death.
func (m *Message) hasFailedSinceReplay(death Failure) bool {
	return death.isConsumerFailure() && m.ReplayCount() > 0
}

// inferRoutingKey returns the routing key to use when the original is not recorded: the current key,
// or queue if the current key is the name of the error queue.
func (m *Message) inferRoutingKey(queue string) string {
	if m.RoutingKey == m.Queue {
		return queue
	}
	return m.RoutingKey
}

// parseXDeath returns the newest x-death entry that a consumer caused, which skips delay queues, or else the newest entry.
func (m *Message) parseXDeath() (Failure, error) {
	header, present := m.Headers["x-death"]
	if !present {
		return Failure{}, ErrNoOrigin
	}
	entries, _ := header.([]any)
	var latest Failure
	for i, item := range entries {
		entry, _ := item.(amqp.Table)
		f := Failure{Key: m.RoutingKey, At: toTime(entry["time"])}
		f.Queue, _ = toString(entry["queue"])
		f.Reason, _ = toString(entry["reason"])
		f.Exchange, _ = toString(entry["exchange"])
		if keys := toStringList(entry["routing-keys"]); len(keys) > 0 {
			f.Key = keys[0]
		}
		if f.Queue == "" || len(f.Queue) > maxShortStringSize || len(f.Key) > maxShortStringSize || len(f.Exchange) > maxShortStringSize {
			return Failure{}, ErrMalformed
		}
		if f.isConsumerFailure() {
			return f, nil
		}
		if i == 0 {
			latest = f
		}
	}
	if latest.Queue == "" {
		return Failure{}, ErrMalformed
	}
	return latest, nil
}

// HasValidXDeath reports whether x-death is absent or has the field types that RabbitMQ 3 requires.
// RabbitMQ 3 closes the connection of a client that publishes x-death with other types.
func (m *Message) HasValidXDeath() bool {
	entries, _ := m.Headers["x-death"].([]any)
	for _, item := range entries {
		entry, _ := item.(amqp.Table)
		if _, isInteger := toExpressionValue(entry["count"]).(int); !isInteger && entry["count"] != nil {
			return false
		}
	}
	return true
}

// maxSecondsTimestamp separates Unix seconds from milliseconds: in seconds it is the year 5138.
const maxSecondsTimestamp = 1e11

// toTime converts a header value to a time. It returns the zero time for a value that is not one.
func toTime(v any) time.Time {
	switch v := toExpressionValue(v).(type) {
	case time.Time:
		return v
	case int:
		if v > maxSecondsTimestamp {
			return time.UnixMilli(int64(v))
		}
		return time.Unix(int64(v), 0)
	case string:
		if t, ok := expression.ParseTime(v, time.UTC); ok {
			return t
		}
		if t, err := time.Parse(time.DateTime+" -0700", v); err == nil { // Ruby
			return t
		}
		if t, err := time.Parse(time.DateTime, v[:min(len(v), len(time.DateTime))]); err == nil { // NServiceBus appends ":ffffff Z"
			return t
		}
	}
	return time.Time{}
}

// PrepareForReplay clears the dead-letter headers and the frameworks' retry state, increments the replay count, and restores the route in f.
// m must be a Copy of the result of UnwrapEnvelope. After an error, m must not be published.
func (m *Message) PrepareForReplay(f Failure) error {
	var matchBuffer [2]*framework
	for _, fw := range m.appendFrameworks(matchBuffer[:0]) {
		for _, applyReset := range fw.resets {
			if err := applyReset(m); err != nil {
				return err
			}
		}
	}
	for _, name := range deathHeaders {
		delete(m.Headers, name)
	}
	if m.Envelope != nil {
		delete(m.Headers, m.Envelope.header)
		m.Envelope = nil
	}
	m.Headers[ReplaysHeader] = strconv.Itoa(m.ReplayCount() + 1)
	switch {
	case f.Hints != nil && f.Queue != "":
		m.Exchange, m.RoutingKey = "", f.Queue
	case f.Queue != "" || f.Exchange != "":
		m.Exchange, m.RoutingKey = f.Exchange, f.Key
	}
	return nil
}
