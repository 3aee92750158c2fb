package edit

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/message"
)

// applySources applies the edits to a copy of fetched.
func applySources(t *testing.T, fetched *message.Message, sources ...string) (message.Message, *Error) {
	t.Helper()
	var edits []*Edit
	for _, source := range sources {
		parsed, err := Parse(source)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		edits = append(edits, parsed)
	}
	outgoing := fetched.Copy()
	_, err := Apply(edits, fetched, &outgoing, func() message.Failure { return message.Failure{} })
	return outgoing, err
}

func newMessage(body string) *message.Message {
	return &message.Message{Publishing: amqp.Publishing{Body: []byte(body)}}
}

func TestBodyEditChangesOnlyItsTarget(t *testing.T) {
	const large, object = "123456789012345678901234567890", `{"z": 1.10, "a":[9007199254740993, "\u00e9"]}`
	for _, test := range []struct{ body, edits, expected string }{
		{"\ufeff { \"z\":" + large + ",\r\n \"total\" : \"12.50\" , \"o\":" + object + "}\n", "body.total=float(body.total)",
			"\ufeff { \"z\":" + large + ",\r\n \"total\" : 12.5 , \"o\":" + object + "}\n"},
		{`{"a":1 }`, `body.b = "x,y=<\"z\">"`, `{"a":1,"b":"x,y=<\"z\">" }`},
		{`{ }`, `body["a.b=c"]=1; body['*']=2; body.0=3; body.@type=4`, `{"a.b=c":1,"*":2,"0":3,"@type":4 }`},
		{`{"\u0061":1,"a.b":2}`, `body.a=5`, `{"\u0061":5,"a.b":2}`},
		{`[{"n":1}, {"n":2}, 3]`, `body[0].n=7; body.1.n=8; body[-1]=9`, `[{"n":7}, {"n":8}, 9]`},
		{`{"a":1, "b":2, "c":3}`, `body.a=nil; body.c=nil; body.x=nil; body.x.y=nil`, `{"b":2}`},
		{`{"a":[1, 2]}`, `body.a[0]=nil; body.a[0]=nil`, `{"a":[]}`},
		{`{"a":1,"b":2}`, `body.a=body.b; body.b=body.a`, `{"a":2,"b":1}`},
		{`{"a":` + large + `}`, `body.b=body.a; body.c=[body.x ?? body.a]; body.d=string(body.a)`,
			`{"a":` + large + `,"b":` + large + `,"c":[` + large + `],"d":"` + large + `"}`},
		{`{"a":` + object + `}`, `body.b=body.a; body.a={"w": body.a}`, `{"a":{"w":` + object + `},"b":` + object + `}`},
		{`{"a":[{"z":1,"k":true}, {"k":false}]}`, `body.a=filter(body.a, .k)`, `{"a":[{"z":1,"k":true}]}`},
		{`{"a":"{\"id\":` + large + `}"}`, `body.a=fromJSON(body.a)`, `{"a":{"id":` + large + `}}`},
		{`{"a":1.50,"b":null}`, `body.a=float(body.a); body.b=float(body.b); body.c=body.b; body.d=float(body.d)`, `{"a":1.50,"b":null,"c":null}`},
		{`{"a":9007199254740993}`, `body.a=body.a + 2`, `{"a":9007199254740995}`},
		{`{}`, `body.a=body.a ?? {}; body.a.b=split("x,y", ",")`, `{"a":{"b":["x","y"]}}`},
		{`{"data":` + object + `}`, `body=body.data`, object},
		{`<a>old</a>`, `body=replace(body, "old", "new")`, `<a>new</a>`},
		{`{"a":1,"b":2,"k":"b"}`, `body.a=body.a + len(body); body.k=body[body.k]`, `{"a":4,"b":2,"k":2}`},
		{`not JSON`, `headers.a=1`, `not JSON`},
	} {
		fetched := newMessage(test.body)
		outgoing, err := applySources(t, fetched, strings.Split(test.edits, "; ")...)
		if err != nil || string(outgoing.Body) != test.expected || string(fetched.Body) != test.body {
			t.Errorf("%s on %s: body is %s, expected %s; error: %v", test.edits, test.body, outgoing.Body, test.expected, err)
		}
	}
}

func TestBodyEditFailures(t *testing.T) {
	for _, test := range []struct {
		body, edit string
		expected   error
	}{
		{`text`, `body.a=1`, errNotJSON}, {`{"a":1} x`, `body.a=nil`, errNotJSON}, {``, `body.a=1`, errNotJSON},
		{`{}`, `body.a.b=1`, errNoParent}, {`{"a":3}`, `body.a.b=1`, errNoParent}, {`{"a":[1]}`, `body.a.#=1`, errNoParent},
		{`[1]`, `body[1]=1`, errNoElement}, {`[1]`, `body[-2]=1`, errNoElement}, {`{"a":1,"a":2}`, `body.a=3`, errDuplicateKey},
		{`{"a":"NaN"}`, `body.a=float(body.a)`, errNotFinite}, {`{"a":1}`, `body.a=[body.a / 0]`, errNotFinite},
		{`{"total":"1"}`, `body.total=float(body.totl)`, errMissingValue}, {`{"a":1}`, `body.a=body.b`, errMissingValue},
		{`{}`, `body=body.data`, errNoBody},
	} {
		_, err := applySources(t, newMessage(test.body), test.edit)
		if err == nil || !errors.Is(err, test.expected) {
			t.Errorf("%s on %s: error is %v, expected %v", test.edit, test.body, err, test.expected)
		}
	}
}

func TestHeaderEditKeepsFieldTypes(t *testing.T) {
	buildHeaders := func() amqp.Table {
		return amqp.Table{"small": int8(1), "grown": uint8(1), "bytes": []byte("a"), "text": "3", "price": amqp.Decimal{Scale: 2, Value: 100},
			"NServiceBus.Retries": int32(5), "x-old": true, "table": amqp.Table{"count": int16(4), "other": float32(1)}}
	}
	fetched := newMessage("")
	fetched.Headers = buildHeaders()
	outgoing, err := applySources(t, fetched, "headers.small=headers.small + 1", "headers.grown=300", `headers.bytes="b"`, "headers.text=int(headers.text)",
		"headers.price=2.5", "headers.NServiceBus.Retries=0", "headers.x-old=nil", "headers.table.count=0", "headers.copy=headers.table", "headers.a.b=[1]")
	if err != nil {
		t.Fatal(err)
	}
	expected := amqp.Table{"small": int8(2), "grown": int64(300), "bytes": []byte("b"), "text": int64(3), "price": amqp.Decimal{Scale: 2, Value: 250},
		"NServiceBus.Retries": int32(0), "table": amqp.Table{"count": int16(0), "other": float32(1)}, "copy": buildHeaders()["table"], "a.b": []any{int64(1)}}
	if diff := cmp.Diff([]amqp.Table{expected, buildHeaders()}, []amqp.Table{outgoing.Headers, fetched.Headers}); diff != "" {
		t.Error(diff)
	}
}

func TestPropertyEdits(t *testing.T) {
	fetched := newMessage(`{"id":4711}`)
	fetched.Type, fetched.Priority = "old", 5
	outgoing, err := applySources(t, fetched, `routing_key="a." + type`, "message_id=body.id", "type=nil", "priority=0", "expiration=60000",
		"delivery_mode=2", `timestamp="2027-01-02"`)
	if err != nil {
		t.Fatal(err)
	}
	expected := message.Message{RoutingKey: "a.old", HasPriority: true, Publishing: amqp.Publishing{Body: fetched.Body, Headers: amqp.Table{},
		MessageId: "4711", Expiration: "60000", DeliveryMode: amqp.Persistent, Timestamp: time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)}}
	if diff := cmp.Diff(expected, outgoing); diff != "" {
		t.Error(diff)
	}
	if _, err := applySources(t, fetched, "priority=body.id"); err == nil {
		t.Error("priority 4711 was accepted")
	}
}

func TestParseRejectsInvalidEdits(t *testing.T) {
	for _, source := range []string{"", "body.a", "=1", "body.a=", "body.a==1", "body..a=1", "body.a[x]=1", `body.a\.b=1`, "body.a b=1", "total=1",
		"exchange='x'", "size=1", "headers=1", "headers.a[0]=1", "headers.x-spillway-replays=nil", "headers.BCC=['q']", "routing_key.a=1", "body=nil",
		"body.a=unquoted", "body.a=1/0", "priority=256", "priority=1.5", "delivery_mode=3", "expiration=-1", "expiration='soon'", "timestamp='x'",
		"type=[1]", "routing_key=repeat('a', 256)", "headers." + strings.Repeat("a", 256) + "=1"} {
		if _, err := Parse(source); err == nil {
			t.Errorf("%q was accepted", source)
		}
	}
}
