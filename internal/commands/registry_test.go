package commands

import (
	"testing"

	"github.com/spillway-mq/spillway/internal/operation"
)

// A request's validation method is found by a type assertion, so the compiler does not detect a misnamed one.
func TestValidateCallsValidationMethodOfRequest(t *testing.T) {
	for _, argv := range [][]string{{"context", "add", " "}, {"audit", "note", " "}, {"forward", "orders"}, {"archive", "orders"}, {"wait", "orders"}} {
		call, err := ParseCall(argv)
		if err != nil {
			t.Fatal(err)
		}
		if code := operation.ExitCode(call.Validate()); code != operation.ExitUsage {
			t.Errorf("%q: exit code is %d, expected %d", argv, code, operation.ExitUsage)
		}
	}
}
