package message

import (
	"fmt"
	"strings"
	"testing"
)

func TestNormalizeErrorTextGroupsSimilarErrors(t *testing.T) {
	for _, pair := range [][2]string{
		{"timeout after 3000ms to 10.0.0.7:5432", "timeout after 15.5ms to 10.1.20.8:6432"},
		{"no user ana@example.com (req a1b2c3d4e5)", "no user b.en@mail.example.org (req 99zz88yy77x)"},
		{"at 2027-01-01T10:00:00Z: bad\n  line 1", "at 2026-12-31T09:08:07Z: bad\n  elsewhere"},
	} {
		if a, b := NormalizeErrorText(pair[0]), NormalizeErrorText(pair[1]); a != b {
			t.Errorf("%q and %q", a, b)
		}
	}
	if NormalizeErrorText("card declined") == NormalizeErrorText("card expired") {
		t.Error("different errors have the same normalized text")
	}
}

func TestNormalizeErrorTextKeepsOnlyHTTPStatusCodes(t *testing.T) {
	for template, expectedDistinct := range map[string]bool{
		"HTTP %d from the gateway": true, "HTTP/1.1 %d": true, "Request failed with status code %d": true, "status=%d order": true, "upstream returned %d": true,
		"%d Server Error: for url": true, "HTTP Error %d: x": true, "ApiError: %d": true, "GET /orders -> %d": true, "got %d from payments": true,
		"Response status code does not indicate success: %d (x).": true, "The remote server returned an error: (%d) x": true, "<Response [%d]>": true,
		"order %d not found": false, "timeout after %dms": false, "timeout after %d ms": false, "query returned %d rows": false, "KeyError: %d": false,
		"no user %d": false, "line %d: syntax error": false, "GET http://shop/orders/%d failed": false, "got %d.5": false, "status 1%d": false,
	} {
		first, second := NormalizeErrorText(fmt.Sprintf(template, 404)), NormalizeErrorText(fmt.Sprintf(template, 503))
		if (first != second) != expectedDistinct {
			t.Errorf("%q gives %q and %q, expected distinct=%v", template, first, second, expectedDistinct)
		}
	}
	if actual := NormalizeErrorText("order 502: 502 BAD_GATEWAY after 502ms"); actual != "order <n>: 502 BAD_GATEWAY after <n>ms" {
		t.Errorf("got %q", actual)
	}
}

func TestNormalizeErrorTextUsesLastPythonException(t *testing.T) {
	const header = "Traceback (most recent call last):\n  File \"a.py\", line 3, in run\n    run()\n    ^^^^^\n"
	for traceback, expected := range map[string]string{
		header + "KeyError: 'sku'\n":                                                                 "KeyError: 'sku'",
		strings.ReplaceAll(header+"KeyError\n", "\n", "\r\n"):                                        "KeyError",
		header + "KeyError\n\nDuring handling:\n\n" + header + "a.Invalid: 2 errors\nsku\n  missing": "a.Invalid: <n> errors",
		"  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\"\n  | ExceptionGroup: x\n  +-+-- 1 --\n" +
			"    | Traceback (most recent call last):\n    |   File \"b.py\"\n    | OSError: closed\n    +----\n": "OSError: closed",
		header: "Traceback (most recent call last):",
	} {
		if actual := NormalizeErrorText(traceback); actual != expected {
			t.Errorf("%q gives %q, expected %q", traceback, actual, expected)
		}
	}
}
