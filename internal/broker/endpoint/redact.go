package endpoint

import (
	"net/url"
	"regexp"
	"strings"
)

// minRedactedSecretLength, in bytes, excludes secrets so short that they would match unrelated text.
const minRedactedSecretLength = 4

// Redact replaces the tokens and the passwords of a in s, which is text from another program.
func (a Address) Redact(s string) string {
	s = a.Tokens.Redact(s)
	for _, secret := range []string{a.Login.Password, a.APILogin.Password, a.Proxy.Password()} {
		if len(secret) >= minRedactedSecretLength && secret != "guest" {
			_, escaped, _ := strings.Cut(url.UserPassword("", secret).String(), ":")
			s = strings.NewReplacer(secret, "***", escaped, "***").Replace(s)
		}
	}
	return s
}

var urlPasswordPattern = regexp.MustCompile(`(?i)\b((?:amqps?|https?|socks\w*)://[^\s:/]*):\S*@`)

// HidePasswords removes the password from every URL in s.
func HidePasswords(s string) string { return urlPasswordPattern.ReplaceAllString(s, "$1@") }
