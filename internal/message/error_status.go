package message

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

const (
	minHTTPStatus, maxHTTPStatus = 100, 599
	// statusContextSize is the number of bytes on each side of a number that can identify it as a status code.
	statusContextSize = 48
	statusSeparators  = `[\s:=_(\["'-]*`
)

var (
	// statusLabelPattern matches a label that only a status code follows.
	statusLabelPattern = regexp.MustCompile(`(?i)(?:\bhttps?(?:/[\d.]+)?(?:[ _]?(?:error|code|response))?|status(?:[ _-]?code)?|response[ _]?code|` +
		`indicate success|<response)(?: (?:of|is|was))?` + statusSeparators + `$`)
	// statusVerbPattern matches text that a status code or a quantity follows. clauseEndPattern then excludes a unit or a noun.
	statusVerbPattern = regexp.MustCompile(`(?i)(?:^|[-=]>|\b(?:returned|returns|responded|replied|answered|got|received|failed|` +
		`response|error|code|upstream|gateway|api|server|` +
		`(?:\w*(?:http|api|client|server|status|response|request))\w*(?:error|exception))(?: with)?(?: an?)?)` + statusSeparators + `$`)
	clauseEndPattern = regexp.MustCompile(`(?i)^(?:$|[:;)\]"']|[.,](?:\s|$)|\s+(?:[-({\[]|` +
		`(?:from|for|on|while|when|at|after|in|to|during|calling|response|error|status|not found)\b))`)
	// statusClassPattern matches the text after a code in the errors of Python's requests.
	statusClassPattern = regexp.MustCompile(`^ (?:Client|Server) Error`)
	phraseNormalizer   = strings.NewReplacer(" ", "", "_", "", "-", "")
)

// isHTTPStatus reports whether number is an HTTP status code, judging by the text before and after it.
func isHTTPStatus(before, number, after string) bool {
	if len(number) != len("200") {
		return false
	}
	code, err := strconv.Atoi(number)
	if err != nil || code < minHTTPStatus || code > maxHTTPStatus {
		return false
	}
	before, after = before[max(0, len(before)-statusContextSize):], after[:min(len(after), statusContextSize)]
	if statusLabelPattern.MatchString(before) || statusClassPattern.MatchString(after) {
		return true
	}
	if code < http.StatusBadRequest || http.StatusText(code) == "" {
		return false
	}
	return hasReasonPhrase(code, after) || clauseEndPattern.MatchString(after) && statusVerbPattern.MatchString(before)
}

// hasReasonPhrase reports whether after starts with the reason phrase of code, as in "Bad Gateway" or "(BAD_GATEWAY)".
func hasReasonPhrase(code int, after string) bool {
	after = strings.TrimLeft(after, ` :,-(["'`)
	if strings.HasPrefix(after, "not found") { // This also follows an ID, as in "order 404 not found".
		return false
	}
	return strings.HasPrefix(strings.ToLower(phraseNormalizer.Replace(after)), strings.ToLower(phraseNormalizer.Replace(http.StatusText(code))))
}
