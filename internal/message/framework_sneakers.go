package message

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/tidwall/gjson"
)

const (
	// sneakersReportHeader has the failure report from Sneakers 2.12. Earlier versions publish the report as the body.
	sneakersReportHeader = "retry_info"
	sneakersErrorSuffix  = "-error"
)

// parseSneakersReport returns the latest failure report of the Maxretry handler, or the zero result.
func parseSneakersReport(m *Message) gjson.Result {
	var report gjson.Result
	if header := m.findFirstHeader(sneakersReportHeader); header != "" {
		report = parseValidJSON(header)
		if report.IsArray() {
			report = report.Get("0")
		}
	} else if m.hasFirstBodyKey("error") && bytes.Contains(m.Body, []byte(`"num_attempts"`)) {
		report = parseValidJSON(readBody(m))
	}
	return report
}

func isSneakersEnvelope(m *Message) bool {
	report := parseSneakersReport(m)
	return report.IsObject() && report.Get("num_attempts").Type == gjson.Number && hasStringFields(report, "error", "failed_at") &&
		(m.hasAnyHeader(sneakersReportHeader) || hasStringFields(report, "payload"))
}

// unwrapSneakers restores the properties and headers, which the Maxretry handler publishes only in its report.
func unwrapSneakers(m *Message) (Message, Failure, error) {
	report := parseSneakersReport(m)
	body, properties := m.Body, report.Get("properties")
	if !m.hasAnyHeader(sneakersReportHeader) {
		payload, payloadErr := base64.StdEncoding.DecodeString(report.Get("payload").Str)
		encodedProperties, propertiesErr := base64.StdEncoding.DecodeString(properties.Str)
		if err := errors.Join(payloadErr, propertiesErr); err != nil {
			return Message{}, Failure{}, fmt.Errorf("payload or properties is invalid: %w", err)
		}
		body, properties = payload, parseValidJSON(string(encodedProperties))
	}
	var decoder headerDecoder
	delivery := amqp.Delivery{Exchange: m.Exchange, RoutingKey: m.RoutingKey, Body: body, Headers: decoder.decodeTable(properties.Get("headers")),
		ContentType: properties.Get("content_type").Str, ContentEncoding: properties.Get("content_encoding").Str,
		DeliveryMode: cmp.Or(uint8(properties.Get("delivery_mode").Uint()), m.DeliveryMode), Priority: uint8(properties.Get("priority").Uint()),
		CorrelationId: properties.Get("correlation_id").Str, ReplyTo: properties.Get("reply_to").Str, MessageId: properties.Get("message_id").Str,
		Expiration: properties.Get("expiration").Str, Timestamp: toTime(decoder.decodeValue(properties.Get("timestamp"))),
		Type: properties.Get("type").Str, UserId: properties.Get("user_id").Str, AppId: properties.Get("app_id").Str,
	}
	original, _ := FromDelivery(m.Queue, &delivery)
	original.HasPriority = properties.Get("priority").Type == gjson.Number
	failure := findSneakersOrigin(&original)
	failure.Error = strings.Clone(joinErrorText(report.Get("error_class").Str, report.Get("error").Str))
	failure.At = toTime(report.Get("failed_at").Str)
	return original, failure, decoder.err
}

// findSneakersOrigin prefers x-death, because several workers can share an error exchange. A message that was never retried has none.
func findSneakersOrigin(original *Message) Failure {
	if death, _ := original.parseXDeath(); death.isConsumerFailure() {
		return death
	}
	for _, name := range []string{original.Queue, original.Exchange} {
		if queue, isErrorQueue := strings.CutSuffix(name, sneakersErrorSuffix); isErrorQueue {
			return Failure{Queue: queue, Key: original.RoutingKey}
		}
	}
	return Failure{}
}
