package message

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxErrorInputSize, in bytes, bounds the cost of the regular expressions for one message.
	maxErrorInputSize = 1000
	// maxErrorGroupLength, in characters, keeps a normalized error short enough to display.
	maxErrorGroupLength = 160
	// A token is an ID if it has at least minIDLength bytes and minIDNumberCount separate numbers, as in "req1a2b3".
	minIDLength      = 8
	minIDNumberCount = 2
)

var (
	tokenPattern  = regexp.MustCompile(`[\w.+-]+@[\w-]+(?:\.[\w-]+)+|[0-9A-Za-z]+(?:[-_.:][0-9A-Za-z]+)*`)
	hexIDPattern  = regexp.MustCompile(`^[0-9a-fA-F]{8}[0-9a-fA-F-]*$`)
	numberPattern = regexp.MustCompile(`\d+(?:[-.:T]\d+)*`)
)

// NormalizeErrorText returns a key for grouping similar errors: the first line of SkipTraceback(errorText),
// with IDs as <id> and with numbers other than HTTP status codes as <n>.
func NormalizeErrorText(errorText string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(SkipTraceback(errorText)), "\n")
	line = strings.ToValidUTF8(strings.TrimSpace(line[:min(len(line), maxErrorInputSize)]), "?")
	normalized := replaceMatches(tokenPattern, line, func(token string, tokenStart int) string {
		if isIDToken(token) {
			return "<id>"
		}
		return replaceMatches(numberPattern, token, func(number string, numberStart int) string {
			start := tokenStart + numberStart
			if isHTTPStatus(line[:start], number, line[start+len(number):]) {
				return number
			}
			return "<n>"
		})
	})
	return text.Truncate(normalized, maxErrorGroupLength)
}

// replaceMatches is regexp.ReplaceAllStringFunc with the offset of each match.
func replaceMatches(pattern *regexp.Regexp, input string, replace func(match string, start int) string) string {
	var output strings.Builder
	offset := 0
	for _, match := range pattern.FindAllStringIndex(input, -1) {
		output.WriteString(input[offset:match[0]])
		output.WriteString(replace(input[match[0]:match[1]], match[0]))
		offset = match[1]
	}
	return output.String() + input[offset:]
}

func isIDToken(token string) bool {
	if strings.Trim(token, "0123456789-.:") == "" {
		return false
	}
	numberCount := len(numberPattern.FindAllStringIndex(token, minIDNumberCount))
	return strings.Contains(token, "@") || hexIDPattern.MatchString(token) || numberCount >= minIDNumberCount && len(token) >= minIDLength
}

// SkipTraceback returns errorText from the exception line of its last Python traceback, or all of it if there is no such line.
func SkipTraceback(errorText string) string {
	start := strings.LastIndex(errorText, "Traceback (most recent call last):")
	if start < 0 {
		return errorText
	}
	_, rest, _ := strings.Cut(errorText[start:], "\n")
	for rest != "" {
		// An exception group prints its members behind a margin.
		if content, hasMargin := strings.CutPrefix(strings.TrimLeft(rest, " "), "| "); hasMargin {
			rest = content
		}
		line, next, _ := strings.Cut(rest, "\n")
		if strings.IndexFunc(line, func(r rune) bool { return !unicode.IsSpace(r) }) == 0 {
			return rest
		}
		rest = next
	}
	return errorText
}
