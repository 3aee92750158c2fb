package message

import (
	"cmp"
	"errors"
	"net/url"
	"path"
	"strings"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// framework describes where a client library records a failure, and what a replay must change. Only name and detect are required.
type framework struct {
	name string
	// detect reports whether the message has the framework's metadata. It runs for every message, so it reads
	// the whole body only after other evidence. The other fields are used only if it returns true.
	detect func(*Message) bool
	// unwrap returns the original message and its failure, for a framework that stores both in an envelope.
	unwrap func(*Message) (Message, Failure, error)
	// envelopeHeader is the header that holds the envelope, if the body does not. A replay deletes it.
	envelopeHeader string
	// findOrigin returns the origin that replaces death, the one in x-death. If it is nil or returns no origin, death applies.
	findOrigin func(m *Message, death Failure) Failure
	// errorType is prepended to errorText, for a framework whose error text does not name the exception.
	errorType, errorText field
	task, taskID, time   field
	// resets are applied by a replay. Everything else is kept.
	resets []reset
}

// frameworks has one row for each framework. Several can match one message, and the first that has a value supplies it.
var frameworks = []framework{{
	name:       "spring",
	detect:     isSpringMessage,
	findOrigin: findSpringOrigin,
	errorText:  fromHeader("x-exception-message"),
	task:       fromHeader("__TypeId__"),
	resets:     []reset{deleteHeader("retry-count")},
}, {
	name:       "masstransit",
	detect:     matchAnyHeader("MT-Fault-InputAddress", "MT-Fault-Message", "MT-Fault-ExceptionType", "MT-Reason", "MT-Redelivery-Count"),
	findOrigin: findOriginIn(convertField(fromHeader("MT-Fault-InputAddress"), parseQueueFromURI)),
	errorText:  fromHeader("MT-Fault-Message", "MT-Fault-ExceptionType", "MT-Reason"),
	task:       fromHeader("MT-Fault-MessageType"),
	time:       fromHeader("MT-Fault-Timestamp"),
	resets:     []reset{deleteHeader("MT-Redelivery-Count")},
}, {
	name: "nservicebus",
	detect: matchAnyHeader("NServiceBus.MessageId", "NServiceBus.FailedQ", "NServiceBus.Retries",
		"NServiceBus.ExceptionInfo.Message", "NServiceBus.ExceptionInfo.ExceptionType"),
	findOrigin: findOriginIn(fromHeader("NServiceBus.FailedQ")),
	errorText:  fromHeader("NServiceBus.ExceptionInfo.Message", "NServiceBus.ExceptionInfo.ExceptionType"),
	task:       convertField(fromHeader("NServiceBus.EnclosedMessageTypes"), parseFirstTypeName),
	taskID:     fromHeader("NServiceBus.MessageId"),
	time:       fromHeader("NServiceBus.TimeOfFailure"),
	resets:     []reset{deleteHeader("NServiceBus.Retries")},
}, {
	name:       "rebus",
	detect:     matchAnyHeader("rbs2-msg-id", "rbs2-source-queue", "rbs2-error-details", "rbs2-delivery-count"),
	findOrigin: findOriginIn(fromHeader("rbs2-source-queue")),
	errorText:  fromHeader("rbs2-error-details"),
	task:       fromHeader("rbs2-msg-type"),
	taskID:     fromHeader("rbs2-msg-id"),
	resets:     []reset{deleteHeader("rbs2-delivery-count")},
}, {
	name:   "celery",
	detect: isCeleryMessage,
	task:   fromHeader("task"),
	taskID: fromHeader("id"),
	resets: []reset{zeroHeader("retries")},
}, {
	name:   "celery", // task protocol 1
	detect: isCeleryProtocol1Message,
	task:   fromJSON(readBody, "task"),
	taskID: fromJSON(readBody, "id"),
	resets: []reset{zeroBodyField("retries")},
}, {
	name:      "dramatiq",
	detect:    isDramatiqMessage,
	errorText: fromJSON(readBody, "options.traceback"),
	task:      fromJSON(readBody, "actor_name"),
	taskID:    fromJSON(readBody, "message_id"),
	resets:    []reset{zeroBodyField("options.retries")},
}, {
	name:       "rascal",
	detect:     isRascalMessage,
	findOrigin: findRascalOrigin,
	errorText:  fromTable("rascal", "error", "message"),
	// recovery has the attempt counts and the immediateNack flag. rascal obeys that flag unless x-death shows a later rejection.
	resets: []reset{deleteTableEntry("rascal", "recovery")},
}, {
	name:       "symfony",
	detect:     isSymfonyMessage,
	findOrigin: findSymfonyOrigin,
	errorType:  fromSymfonyStamp("ErrorDetailsStamp", "exceptionClass"),
	errorText:  fromSymfonyStamp("ErrorDetailsStamp", "exceptionMessage"),
	task:       readSymfonyMessageClass,
	// Symfony discards a failed message that still has a SentToFailureTransportStamp.
	resets: []reset{deleteSymfonyStamps("RedeliveryStamp", "SentToFailureTransportStamp")},
}, {
	name:   "easynetq",
	detect: isEasyNetQEnvelope,
	unwrap: unwrapEasyNetQ,
}, {
	name:           "sneakers",
	detect:         isSneakersEnvelope,
	unwrap:         unwrapSneakers,
	envelopeHeader: sneakersReportHeader,
}}

// isSpringMessage accepts retry-count as the only evidence if it has the type that Spring AMQP writes.
func isSpringMessage(m *Message) bool {
	_, isLong := m.Headers["retry-count"].(int64)
	return isLong || m.hasAnyHeader("x-original-exchange", "x-exception-message", "x-exception-stacktrace", "__TypeId__")
}

func findSpringOrigin(m *Message, death Failure) Failure {
	exchange, isRecorded := m.LookupHeader("x-original-exchange")
	if !isRecorded || m.hasFailedSinceReplay(death) {
		return Failure{}
	}
	origin := Failure{Exchange: exchange, Key: m.findFirstHeader("x-original-routingKey")}
	if exchange == "" {
		origin.Queue = origin.Key
	}
	return origin
}

// findOriginIn returns the findOrigin of a framework that records the queue in queueField, and names its exchanges after its queues.
func findOriginIn(queueField field) func(*Message, Failure) Failure {
	return func(m *Message, death Failure) Failure {
		if m.hasFailedSinceReplay(death) {
			return Failure{}
		}
		queue := queueField(m)
		return Failure{Queue: queue, Exchange: queue, Key: m.inferRoutingKey(queue)}
	}
}

func parseQueueFromURI(address string) string {
	uri, err := url.Parse(address)
	if err != nil {
		debuglog.IgnoreError("parse an input address", errors.Unwrap(err)) // The outer error quotes the address.
		return ""
	}
	name, err := url.PathUnescape(path.Base(cmp.Or(uri.Opaque, uri.EscapedPath(), "/")))
	if err != nil || name == "/" {
		return ""
	}
	return name
}

// parseFirstTypeName returns the first of a list of assembly-qualified .NET type names, without its assembly.
func parseFirstTypeName(typeNames string) string {
	first, _, _ := strings.Cut(typeNames, ";")
	argumentsEnd := strings.LastIndex(first, "]") + 1
	suffix, _, _ := strings.Cut(first[argumentsEnd:], ",")
	return first[:argumentsEnd] + suffix
}

func isCeleryMessage(m *Message) bool {
	if m.findFirstHeader("task") == "" {
		return false
	}
	taskID := m.findFirstHeader("id")
	return taskID != "" && (taskID == m.CorrelationId || m.hasAnyHeader("lang", "root_id", "argsrepr"))
}

func isCeleryProtocol1Message(m *Message) bool {
	if m.CorrelationId == "" || !m.hasFirstBodyKey("task") {
		return false
	}
	body := m.parseJSONBody()
	return body.Get("id").Str == m.CorrelationId && body.Get("args").IsArray() && body.Get("kwargs").IsObject()
}

func isDramatiqMessage(m *Message) bool {
	if !m.hasFirstBodyKey("queue_name", "actor_name") && !m.hasQueueSuffix(".XQ") {
		return false
	}
	body := m.parseJSONBody()
	return hasStringFields(body, "queue_name", "actor_name", "message_id") && body.Get("options").IsObject()
}

func isRascalMessage(m *Message) bool {
	return lookupTableEntry(m.Headers, "rascal", "originalQueue") != nil || lookupTableEntry(m.Headers, "rascal", "recovery") != nil
}

// findRascalOrigin restores the route that the republish strategy replaces with the queue's name,
// and finds the origin of a message that the forward strategy has published, which has no rejection in x-death.
func findRascalOrigin(m *Message, death Failure) Failure {
	queue, _ := toString(lookupTableEntry(m.Headers, "rascal", "originalQueue"))
	key, hasKey := toString(lookupTableEntry(m.Headers, "rascal", "originalRoutingKey"))
	exchange, _ := toString(lookupTableEntry(m.Headers, "rascal", "originalExchange"))
	switch {
	case !hasKey:
		return Failure{}
	case death.Queue == queue:
		return Failure{Queue: queue, Exchange: exchange, Key: key, Reason: death.Reason, At: death.At}
	case death.isConsumerFailure() || queue == "" || lookupTableEntry(m.Headers, "rascal", "error") == nil:
		return Failure{}
	}
	return Failure{Queue: queue, Exchange: exchange, Key: key}
}
