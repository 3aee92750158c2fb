package message

import (
	"bytes"
	"math"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"
)

var textGenerator = rapid.OneOf(rapid.StringN(0, 20, 200),
	rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 20), func(b []byte) string { return string(b) }), rapid.Just("base64:eA=="))

func newTableGenerator(depth int) *rapid.Generator[amqp.Table] {
	values := []*rapid.Generator[any]{textGenerator.AsAny(), rapid.Bool().AsAny(), rapid.Just[any](nil), rapid.SliceOf(rapid.Byte()).AsAny(),
		rapid.Int8().AsAny(), rapid.Uint8().AsAny(), rapid.Int16().AsAny(), rapid.Uint16().AsAny(),
		rapid.Int32().AsAny(), rapid.Uint32().AsAny(), rapid.Int64().AsAny(),
		rapid.Map(rapid.Uint32(), math.Float32frombits).AsAny(), rapid.Map(rapid.Uint64(), math.Float64frombits).AsAny(),
		rapid.SampledFrom([]float64{math.Inf(-1), math.NaN()}).AsAny(),
		rapid.Make[amqp.Decimal]().AsAny(), rapid.Map(rapid.Int64(), func(n int64) time.Time { return time.Unix(n, 0) }).AsAny()}
	if depth > 0 {
		values = append(values, newTableGenerator(depth-1).AsAny(), rapid.SliceOfN(rapid.OneOf(values...), 0, 3).AsAny())
	}
	return rapid.Map(rapid.MapOfN(textGenerator, rapid.OneOf(values...), 0, 6), func(m map[string]any) amqp.Table { return m })
}

var bitwiseEquality = cmp.Options{cmpopts.EquateEmpty(),
	cmp.Comparer(func(a, b float64) bool { return math.Float64bits(a) == math.Float64bits(b) }),
	cmp.Comparer(func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) })}

func TestArchiveRoundTripPreservesEveryType(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := Message{Queue: "q", Publishing: amqp.Publishing{Headers: newTableGenerator(2).Draw(t, "headers"), Body: []byte(textGenerator.Draw(t, "body")),
			Priority: rapid.Uint8().Draw(t, "priority"), DeliveryMode: 2, Timestamp: time.Unix(rapid.Int64().Draw(t, "timestamp"), 0)}}
		m.HasPriority = m.Priority != 0 || rapid.Bool().Draw(t, "hasPriority")
		for _, p := range m.listTextProperties() {
			*p.value = textGenerator.Draw(t, p.name)
		}
		line, err := m.MarshalJSON()
		if err != nil || bytes.Count(line, []byte("\n")) != 1 {
			t.Fatalf("%v: %s", err, line)
		}
		actual, err := ParseArchived(line)
		if diff := cmp.Diff(m, actual, bitwiseEquality); err != nil || diff != "" {
			t.Fatalf("%v\n%s\n%s", err, diff, line)
		}
	})
}

func TestParseArchivedAcceptsVersion1(t *testing.T) {
	line, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	actual, err := ParseArchived(line)
	expected := Message{Queue: "dlq", Exchange: "dlx", RoutingKey: "order.paid", Publishing: amqp.Publishing{
		MessageId: "4711", DeliveryMode: 2, Timestamp: time.Unix(1700000000, 0), Body: []byte{0, 255},
		Headers: amqp.Table{"s": "text", "latin": "caf\xe9", "n": int32(7), "big": int64(math.MaxInt64), "f": float32(0.1),
			"d": amqp.Decimal{Scale: 2, Value: -1234}, "b": []byte("x"), "v": nil,
			"list": []any{true, amqp.Table{"at": time.Unix(5, 0)}}}}}
	if diff := cmp.Diff(expected, actual); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	for _, invalidLine := range []string{`{}`, `{"v":2,"body":""}`, `{"v":1}`, `{"v":1,"body":"","headers":{"n":{"int8":300}}}`,
		`{"v":1,"body":"","properties":{"colour":"red"}}`, "{\"v\":1,\"body\":\"\xe9\"}"} {
		if _, err := ParseArchived([]byte(invalidLine)); err == nil {
			t.Errorf("%s was accepted", invalidLine)
		}
	}
}

func FuzzArchive(f *testing.F) {
	seed, _ := os.ReadFile("testdata/v1.jsonl")
	f.Add(seed)
	f.Fuzz(func(t *testing.T, line []byte) {
		m, err := ParseArchived(line)
		if err != nil {
			return
		}
		encoded, err := m.MarshalJSON()
		decoded, parseErr := ParseArchived(encoded)
		if diff := cmp.Diff(m, decoded, bitwiseEquality); err != nil || parseErr != nil || diff != "" || m.Headers.Validate() != nil {
			t.Fatal(err, parseErr, diff)
		}
	})
}
