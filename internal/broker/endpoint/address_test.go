package endpoint

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spillway-mq/spillway/internal/broker/oauth"
)

func TestParseAddressDerivesUserVhostAndManagementURLs(t *testing.T) {
	for input, expected := range map[string]string{
		"amqp://u:p@h":             "u / [http://h:15672]",
		"amqps://u:p@h:5671/a%2Fb": "u a/b [https://h:15671 https://h:443]",
		"amqp://[::1]/%2F":         "guest / [http://[::1]:15672]",
	} {
		address, err := ParseAddress([]string{input}, nil)
		actual := fmt.Sprintf("%s %s %v", address.User(), address.Vhost, address.API)
		if err != nil || actual != expected {
			t.Errorf("%s: expected %s, got %s with error %v", input, expected, actual, err)
		}
	}
}

func TestParseAddressRejectsInvalidURLWithoutQuotingPassword(t *testing.T) {
	for _, input := range []string{"amqp://u:se/cret@h/", "amqp://u:12#cret@h/", "u:secret@h"} {
		_, err := ParseAddress([]string{input}, nil)
		if err == nil || strings.Contains(err.Error(), "cret") {
			t.Errorf("%s: expected an error without the password, got %v", input, err)
		}
	}
}

func TestRedactionRemovesPasswords(t *testing.T) {
	if actual := HidePasswords("amqp://u:se/c,ret@h"); actual != "amqp://u@h" {
		t.Errorf("expected a URL without a password, got %s", actual)
	}
	address := Address{Login: Login{User: "u", Password: "se/cret"}, Tokens: oauth.NewSource("token-1", nil)}
	if actual := address.Redact("se/cret se%2Fcret token-1"); actual != "*** *** ***" {
		t.Errorf("expected three redacted values, got %s", actual)
	}
}

func TestResourceNameTruncatesLongSubjectsToDistinctNames(t *testing.T) {
	subject := strings.Repeat("é", maxNameSize)
	first, second := ResourceName("lock", subject+"1"), ResourceName("lock", subject+"2")
	if len(first) > maxNameSize || !utf8.ValidString(first) || first == second {
		t.Errorf("expected distinct UTF-8 names of at most %d bytes, got %q and %q", maxNameSize, first, second)
	}
}
