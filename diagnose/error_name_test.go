package diagnose

import "testing"

func TestErrorNameIgnoresRandomSuffix(t *testing.T) {
	for name, expected := range map[string]bool{
		"amq.gen-t1dcEnQOmqb0LtrP5yfaXQ": false, "events.anonymous.ze2IA6V6Ujw-DLQ_qHC3Xg": false, "events.anonymous.dlq": true,
	} {
		if actual := ErrorName(name); actual != expected {
			t.Errorf("ErrorName(%q) = %t, expected %t", name, actual, expected)
		}
	}
}
