package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"testing"
)

func TestLedgerLineEqualsJSONEncoding(t *testing.T) {
	values := []string{"", "orders.dlq", "é\u2028😀"}
	for code := range 256 {
		values = append(values, string([]byte{'a', byte(code)}))
	}
	var output bytes.Buffer
	ledger := &Ledger{buffer: bufio.NewWriter(&output)}
	for _, value := range values {
		output.Reset()
		ledger.Add(value, value+value, []byte(value), []byte("edited"), "from"+value, value)
		if err := ledger.Flush(); err != nil {
			t.Fatal(err)
		}
		var decoded LedgerEntry
		if err := json.Unmarshal(output.Bytes(), &decoded); err != nil {
			t.Fatalf("value %q: %v", value, err)
		}
		expected, err := json.Marshal(LedgerEntry{Version, decoded.At, value, value + value, computeDigest([]byte(value)),
			computeDigest([]byte("edited")), "from" + value, value})
		if err != nil {
			t.Fatal(err)
		}
		if output.String() != string(expected)+"\n" {
			t.Errorf("value %q: line is %s, expected %s", value, output.String(), expected)
		}
	}
}

func BenchmarkLedgerAdd(b *testing.B) {
	ledger := &Ledger{buffer: bufio.NewWriter(io.Discard)}
	body := make([]byte, 1024)
	b.ReportAllocs()
	for b.Loop() {
		ledger.Add("12345", "", body, nil, "orders.dlq", "orders")
	}
}
