package diagnosis

import (
	"strings"
	"unicode"
)

const (
	// minRandomTokenLength is the shortest token that is taken for a random ID: the first group of a UUID.
	minRandomTokenLength = 8
	// tokenSeparators delimit the tokens of a queue name.
	tokenSeparators = ".-_:/@ []()"
)

// generatedNameMarkers precede the random part of a name from the broker or from Spring.
var generatedNameMarkers = []string{".gen-", ".anonymous."}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// buildNamePattern returns a glob that matches name, with a wildcard for each number and each random ID in it.
func buildNamePattern(name string) string {
	for _, marker := range generatedNameMarkers {
		prefix, _, hasMarker := strings.Cut(name, marker)
		if hasMarker {
			return globEscaper.Replace(prefix) + marker + "*"
		}
	}
	segments := strings.Split(name, ".")
	for i, segment := range segments {
		segments[i] = buildSegmentPattern(segment)
	}
	return strings.Join(segments, ".")
}

// buildSegmentPattern is buildNamePattern for a segment without dots. The wildcard of a random ID extends to the end of segment.
func buildSegmentPattern(segment string) string {
	var pattern strings.Builder
	for segment != "" {
		tokenLength := strings.IndexAny(segment, tokenSeparators)
		if tokenLength < 0 {
			tokenLength = len(segment)
		}
		if isRandomToken(segment[:tokenLength]) {
			return pattern.String() + "*"
		}
		end := min(tokenLength+1, len(segment))
		isInNumber := false
		for _, char := range globEscaper.Replace(segment[:end]) {
			if !unicode.IsDigit(char) {
				pattern.WriteRune(char)
			} else if !isInNumber {
				pattern.WriteByte('*')
			}
			isInNumber = unicode.IsDigit(char)
		}
		segment = segment[end:]
	}
	return pattern.String()
}

// isRandomToken reports whether token is long, and either is hexadecimal or has a digit before its last letter.
func isRandomToken(token string) bool {
	if len(token) < minRandomTokenLength {
		return false
	}
	isHexadecimal := strings.Trim(token, "0123456789abcdefABCDEF") == ""
	return isHexadecimal || strings.ContainsFunc(strings.TrimRightFunc(token, unicode.IsDigit), unicode.IsDigit)
}

// buildPrefixPattern returns a glob with a wildcard for the last token of name, or "" if name has one token.
func buildPrefixPattern(name string) string {
	index := strings.LastIndexAny(name, tokenSeparators)
	if index < 0 {
		return ""
	}
	return globEscaper.Replace(name[:index+1]) + "*"
}
