package text

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// isControlChar reports whether r can change the state of a terminal or the direction of text, or is invalid UTF-8.
func isControlChar(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == utf8.RuneError || r == '\u2028' || r == '\u2029'
}

// EscapeControlChars replaces control characters and invalid bytes with escape sequences. The result is one printable line.
func EscapeControlChars(s string) string {
	if !strings.ContainsFunc(s, isControlChar) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if isControlChar(r) {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(s[:n]), `"`))
		} else {
			b.WriteString(s[:n])
		}
		s = s[n:]
	}
	return b.String()
}

// EscapeMultiline is EscapeControlChars that keeps line breaks and expands tabs.
func EscapeMultiline(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = EscapeControlChars(strings.ReplaceAll(strings.TrimSuffix(line, "\r"), "\t", "    "))
	}
	return strings.Join(lines, "\n")
}

// EscapeJSON escapes the control characters that are valid in JSON but that a terminal interprets.
func EscapeJSON(data []byte) []byte {
	var out []byte
	for {
		i := bytes.IndexFunc(data, func(r rune) bool { return r > '~' && isControlChar(r) })
		if i < 0 && out == nil {
			return data
		} else if i < 0 {
			return append(out, data...)
		}
		r, n := utf8.DecodeRune(data[i:])
		out, data = fmt.Appendf(append(out, data[:i]...), `\u%04x`, r), data[i+n:]
	}
}

var unquotedWordPattern = regexp.MustCompile(`^[\pL\pN_@%+:,./-][\pL\pN_@%+=:,./-]*$`)

// ShellJoin quotes and joins argv, so that a shell splits the result into the same arguments.
func ShellJoin(argv ...string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		switch {
		case unquotedWordPattern.MatchString(arg):
			words[i] = arg
		case strings.ContainsFunc(arg, isControlChar):
			var b strings.Builder
			for _, c := range []byte(arg) {
				if c < ' ' || c > '~' || c == '\'' || c == '\\' || c == '!' {
					fmt.Fprintf(&b, `\x%02x`, c)
				} else {
					b.WriteByte(c)
				}
			}
			words[i] = "$'" + b.String() + "'"
		default:
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
