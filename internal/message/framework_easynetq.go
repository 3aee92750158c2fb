package message

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/tidwall/gjson"
)

var (
	easyNetQErrorTypePattern = regexp.MustCompile(`^EasyNetQ\.SystemMessages\.Error\b`)
	// timeSpanPattern matches a .NET TimeSpan: days, hours, minutes and seconds.
	timeSpanPattern = regexp.MustCompile(`^(?:(\d{1,5})\.)?(\d\d):(\d\d):(\d\d(?:\.\d+)?)$`)
)

func isEasyNetQEnvelope(m *Message) bool {
	if m.Type != "" && easyNetQErrorTypePattern.MatchString(m.Type) {
		return true
	}
	hasEvidence := m.hasFirstBodyKey("RoutingKey", "BasicProperties") || m.hasQueueSuffix("EasyNetQ_Default_Error_Queue")
	return hasEvidence && hasEasyNetQFields(m.parseJSONBody())
}

func hasEasyNetQFields(body gjson.Result) bool {
	for _, name := range []string{"RoutingKey", "Exchange", "Exception", "Message"} {
		if lookupDotNetProperty(body, name).Type != gjson.String {
			return false
		}
	}
	return lookupDotNetProperty(body, "BasicProperties").Exists()
}

// lookupDotNetProperty accepts the name in camel case too, which is an option of the .NET serializers.
func lookupDotNetProperty(object gjson.Result, name string) gjson.Result {
	if value := object.Get(name); value.Exists() {
		return value
	}
	return object.Get(strings.ToLower(name[:1]) + name[1:])
}

func unwrapEasyNetQ(m *Message) (Message, Failure, error) {
	body := parseValidJSON(readBody(m))
	if !hasEasyNetQFields(body) {
		return Message{}, Failure{}, errors.New("the body is not a JSON object with RoutingKey, Exchange, Exception, Message and BasicProperties")
	}
	properties := lookupDotNetProperty(body, "BasicProperties")
	readField := func(name string) string { return strings.Clone(lookupDotNetProperty(body, name).Str) }
	readProperty := func(name string) gjson.Result { return lookupDotNetProperty(properties, name) }
	decoder := headerDecoder{decodeTyped: decodeDotNetValue}
	delivery := amqp.Delivery{
		Exchange: readField("Exchange"), RoutingKey: readField("RoutingKey"), Headers: decodeDotNetTable(&decoder, readProperty("Headers")),
		ContentType: readProperty("ContentType").Str, ContentEncoding: readProperty("ContentEncoding").Str,
		DeliveryMode: uint8(readProperty("DeliveryMode").Uint()), Priority: uint8(readProperty("Priority").Uint()),
		CorrelationId: readProperty("CorrelationId").Str, ReplyTo: readProperty("ReplyTo").Str, MessageId: readProperty("MessageId").Str,
		Type: readProperty("Type").Str, UserId: readProperty("UserId").Str, AppId: readProperty("AppId").Str,
	}
	if seconds := readProperty("Timestamp").Int(); seconds != 0 {
		delivery.Timestamp = time.Unix(seconds, 0)
	}
	original, _ := FromDelivery(m.Queue, &delivery)
	original.HasPriority = original.HasPriority || readProperty("PriorityPresent").Bool()
	var expirationErr, bodyErr error
	original.Expiration, expirationErr = parseDotNetExpiration(readProperty("Expiration").String())
	original.Body, bodyErr = decodeEasyNetQBody(readField("Message"), &original)
	failure := Failure{Queue: readField("Queue"), Exchange: original.Exchange, Key: original.RoutingKey,
		Error: readField("Exception"), At: toTime(readField("DateTime")), Task: strings.Clone(original.Type)}
	if failure.Queue == "" && failure.Exchange == "" {
		failure.Queue = failure.Key
	}
	return original, failure, errors.Join(decoder.err, expirationErr, bodyErr)
}

// decodeEasyNetQBody returns the body of original. The envelope does not say whether its error serializer wrote UTF-8 or base64.
func decodeEasyNetQBody(serialized string, original *Message) ([]byte, error) {
	body := []byte(serialized)
	if json.Valid(body) {
		return body, nil
	}
	isTextType := original.ContentType == "" || textTypePattern.MatchString(original.ContentType)
	isBinary := !isTextType || lookupCodec(original.ContentEncoding) != nil
	if decoded, err := base64.StdEncoding.Strict().DecodeString(serialized); err == nil && (isBinary || json.Valid(decoded)) {
		return decoded, nil
	}
	if isBinary && strings.Contains(serialized, string(utf8.RuneError)) {
		return nil, errors.New("the binary body was stored as UTF-8, which replaced some of its bytes")
	}
	return body, nil
}

var textTypePattern = regexp.MustCompile(`(?i)^text/|json|xml`)

// parseDotNetExpiration converts a TimeSpan to milliseconds. Earlier versions of EasyNetQ store milliseconds.
func parseDotNetExpiration(expiration string) (string, error) {
	if strings.Trim(expiration, "0123456789") == "" {
		return expiration, nil
	}
	parts := timeSpanPattern.FindStringSubmatch(expiration)
	if parts == nil {
		return "", errors.New("the expiration is neither a TimeSpan nor a number of milliseconds")
	}
	days, daysErr := strconv.ParseInt("0"+parts[1], 10, 64)
	duration, durationErr := time.ParseDuration(parts[2] + "h" + parts[3] + "m" + parts[4] + "s")
	return strconv.FormatInt(days*(24*time.Hour).Milliseconds()+duration.Milliseconds(), 10), errors.Join(daysErr, durationErr)
}

// decodeDotNetTable omits the type annotation that Json.NET adds to a dictionary.
func decodeDotNetTable(d *headerDecoder, object gjson.Result) amqp.Table {
	table := d.decodeTable(object)
	delete(table, "$type")
	return table
}

// decodeDotNetValue converts a header value with the type annotation of EasyNetQ 8 or of Json.NET.
// The .NET client reads an AMQP string as a byte array, so a byte array becomes a string again.
func decodeDotNetValue(d *headerDecoder, object gjson.Result) (any, bool) {
	fields := object.Map()
	typeCode, value := lookupDotNetProperty(object, "Type"), lookupDotNetProperty(object, "Value")
	switch {
	case len(fields) == 2 && typeCode.Type == gjson.Number && value.Exists():
		return decodeEasyNetQValue(d, typeCode.Int(), value), true
	case !fields["$type"].Exists():
		return nil, false
	case fields["$value"].Exists():
		return string(d.decodeBase64(fields["$value"])), true
	case fields["$values"].Exists():
		return d.decodeValue(fields["$values"]), true
	case fields["UnixTime"].Exists():
		return time.Unix(fields["UnixTime"].Int(), 0), true
	}
	return decodeDotNetTable(d, object), true
}

// The values of EasyNetQ's JsonHeaderType.
const (
	easyNetQNull = iota + 1
	easyNetQBool
	easyNetQByte
	easyNetQSignedByte
	easyNetQInt16
	easyNetQInt32
	easyNetQUint32
	easyNetQInt64
	easyNetQSingle
	easyNetQDouble
	easyNetQDecimal
	easyNetQTimestamp
	easyNetQString
	easyNetQBytes
	easyNetQList
	easyNetQDictionary
	easyNetQBinary
)

func decodeEasyNetQValue(d *headerDecoder, typeCode int64, value gjson.Result) any {
	switch typeCode {
	case easyNetQNull, easyNetQBool, easyNetQInt32, easyNetQString, easyNetQList:
		return d.decodeValue(value)
	case easyNetQByte:
		return uint8(value.Uint())
	case easyNetQSignedByte:
		return int8(value.Int())
	case easyNetQInt16:
		return int16(value.Int())
	case easyNetQUint32:
		return uint32(value.Uint())
	case easyNetQInt64:
		return value.Int()
	case easyNetQSingle:
		return float32(value.Num)
	case easyNetQDouble:
		return value.Num
	case easyNetQDecimal:
		_, fraction, _ := strings.Cut(value.Raw, ".")
		return amqp.Decimal{Scale: uint8(len(fraction)), Value: int32(math.Round(value.Num * math.Pow10(len(fraction))))}
	case easyNetQTimestamp:
		return time.Unix(value.Int(), 0)
	case easyNetQBytes:
		return string(d.decodeBase64(value))
	case easyNetQDictionary:
		return d.decodeTable(value)
	case easyNetQBinary:
		return d.decodeBase64(value)
	}
	d.err = fmt.Errorf("a header has the unknown type %d", typeCode)
	return nil
}
