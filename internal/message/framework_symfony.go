package message

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/phpserialize"
)

const (
	symfonyStampNamespace = `Symfony\Component\Messenger\Stamp\`
	// symfonyStampHeader is the prefix of the headers in which the Symfony serializer stores stamps. The PHP serializer stores them in the body.
	symfonyStampHeader = "X-Message-Stamp-" + symfonyStampNamespace
	// symfonyBodyPrefix is the start of a body from the PHP serializer. Its length is a multiple of 3, so its base64 is a prefix too.
	symfonyBodyPrefix = `O:36:\"Symfony\\Component\\Messenger\\Envelope\"`
)

var (
	symfonyBase64Prefix = base64.StdEncoding.EncodeToString([]byte(symfonyBodyPrefix))
	// symfonyDelayQueuePattern captures EXCHANGE_KEY from the default name of a delay queue.
	symfonyDelayQueuePattern = regexp.MustCompile(`^delay_(.*_.*)_\d+(?:_retry|_delay)?(?:_\d{4}-\d\d-\d\d)?$`)
	errSymfonySignature      = errors.New("removing their Symfony stamps would invalidate the header Body-Sign; use `messenger:failed:retry`")
)

func isSymfonyMessage(m *Message) bool {
	if m.hasPHPEnvelope() || m.hasAnyHeader(symfonyStampHeader+"BusNameStamp", symfonyStampHeader+"RedeliveryStamp",
		symfonyStampHeader+"ErrorDetailsStamp", symfonyStampHeader+"SentToFailureTransportStamp") {
		return true
	}
	// With a custom serializer, the only evidence is the default name of the delay exchange.
	entries, _ := m.Headers["x-death"].([]any)
	if len(entries) == 0 {
		return false
	}
	latest, _ := entries[0].(amqp.Table)
	exchange, _ := toString(latest["exchange"])
	return exchange == "delays"
}

func (m *Message) hasPHPEnvelope() bool {
	return bytes.HasPrefix(m.Body, []byte(symfonyBodyPrefix)) || bytes.HasPrefix(m.Body, []byte(symfonyBase64Prefix))
}

// parsePHPEnvelope returns nil if the body is not a valid envelope from the PHP serializer.
func (m *Message) parsePHPEnvelope() *phpserialize.Document {
	if !m.hasPHPEnvelope() {
		return nil
	}
	escaped := m.Body
	if bytes.HasPrefix(escaped, []byte(symfonyBase64Prefix)) {
		var err error
		escaped, err = base64.StdEncoding.AppendDecode(nil, escaped)
		debuglog.IgnoreError("decode the base64 of a Symfony envelope", err) // Parse then fails on the truncated text.
	}
	document, err := phpserialize.Parse(phpserialize.StripSlashes(string(escaped)))
	debuglog.IgnoreError("parse a Symfony envelope", err)
	return document
}

// fromSymfonyStamp reads a property of the latest stamp of a class.
func fromSymfonyStamp(class, property string) field {
	headerField := fromJSON(fromHeader(symfonyStampHeader+class), "@reverse.0."+property)
	return func(m *Message) string {
		document := m.parsePHPEnvelope()
		if document == nil {
			return headerField(m)
		}
		return document.Root.Find("stamps").Find(symfonyStampNamespace + class).FindLast().Find(property).Text()
	}
}

func readSymfonyMessageClass(m *Message) string {
	if document := m.parsePHPEnvelope(); document != nil {
		return document.Root.Find("message").Text()
	}
	return m.findFirstHeader("type")
}

var symfonyTransportField = fromSymfonyStamp("SentToFailureTransportStamp", "originalReceiverName")

// findSymfonyOrigin handles a message in a failure transport, which has no rejection in x-death. Its origin is in the name of
// its last delay queue, which the broker has deleted. If it was never retried, only the name of its transport is recorded.
func findSymfonyOrigin(m *Message, death Failure) Failure {
	if death.isConsumerFailure() {
		return Failure{}
	}
	hints := &OriginHints{Transport: symfonyTransportField(m)}
	match := symfonyDelayQueuePattern.FindStringSubmatch(death.Queue)
	if match == nil && hints.Transport == "" {
		return Failure{}
	}
	if match != nil {
		// Both the exchange and the key can contain the separator.
		for index, character := range match[1] {
			if character == '_' {
				hints.Routes = append(hints.Routes, OriginRoute{Exchange: match[1][:index], Key: match[1][index+1:]})
			}
		}
	}
	return Failure{Key: m.RoutingKey, Hints: hints, At: death.At}
}

func deleteSymfonyStamps(classes ...string) reset {
	return func(m *Message) error {
		headerCount, body := len(m.Headers), m.Body
		for _, class := range classes {
			delete(m.Headers, symfonyStampHeader+class)
			if err := m.deletePHPStamp(class); err != nil {
				return err
			}
		}
		if m.hasAnyHeader("Body-Sign") && (len(m.Headers) != headerCount || !bytes.Equal(m.Body, body)) {
			return errSymfonySignature
		}
		return nil
	}
}

func (m *Message) deletePHPStamp(class string) error {
	document := m.parsePHPEnvelope()
	if document == nil {
		return nil
	}
	serialized, err := document.DeleteEntry(document.Root.Find("stamps"), symfonyStampNamespace+class)
	if err != nil {
		return fmt.Errorf("their %s cannot be removed: %w; use `messenger:failed:retry`", class, err)
	}
	m.Body = []byte(phpserialize.AddSlashes(serialized))
	if !utf8.Valid(m.Body) {
		m.Body = base64.StdEncoding.AppendEncode(nil, m.Body)
	}
	return nil
}
