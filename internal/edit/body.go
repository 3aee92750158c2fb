package edit

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

var (
	errNotJSON      = errors.New("the body is not JSON")
	errNoBody       = errors.New(`the value is nil, and the body cannot be deleted; use body="" for an empty body`)
	errBodyTooLarge = fmt.Errorf("the edited body exceeds the limit of %s", text.FormatBytes(message.MaxDecodedBodyBytes))
)

// decodeBodyMembers sets the variable body to only the members that edits read, which is several times faster than decoding all of it.
// Unless the body is a JSON object that edits access by constant keys, it leaves the variable to evaluate.
func (t *editor) decodeBodyMembers(edits []*Edit) {
	var keys []string
	for _, edit := range edits {
		if edit.needsWholeBody {
			return
		}
		keys = append(keys, edit.bodyKeys...)
	}
	if len(keys) == 0 {
		return
	}
	document, err := t.readFetchedDocument()
	if err != nil || jsontext.Value(document).Kind() != '{' {
		return
	}
	members := map[string]expression.Value{}
	var decodeErr error
	_, err = scanMembers(document, span{end: len(document)}, func(member span, name []byte) {
		if decodeErr == nil && slices.Contains(keys, string(name)) {
			members[string(name)], decodeErr = expression.FromJSON(document[member.valueStart:member.end])
		}
	})
	if err == nil && decodeErr == nil {
		t.variables[bodyRoot] = members
	}
}

func (t *editor) editBody(e *Edit, value expression.Value) (Change, error) {
	if err := t.loadBody(); err != nil {
		return Change{}, err
	}
	if len(e.path.segments) == 0 {
		return t.replaceWholeBody(e, value)
	}
	document, err := extractDocument(t.body)
	if err != nil {
		return Change{}, err
	}
	encoded, err := t.encodeResult(e, value)
	if err != nil {
		return Change{}, err
	}
	target, err := locateMember(document, e.path.segments)
	if errors.Is(err, errNoParent) && encoded == nil {
		return Change{}, nil
	}
	if err != nil {
		return Change{}, err
	}
	before := target.readValue(document)
	if isSameScalar(before, value) && e.shape.Variable != bodyRoot || string(before) == "null" && encoded == nil && !e.shape.HasNilResult {
		encoded = before
	}
	edited, err := target.spliceValue(document, encoded)
	if err != nil {
		return Change{}, err
	}
	if prefixLength := len(t.body) - len(document); prefixLength > 0 {
		edited = slices.Concat(t.body[:prefixLength], edited)
	}
	t.body = edited
	return Change{Before: toOptionalValue(before), After: toOptionalValue(encoded)}, nil
}

// replaceWholeBody stores a string as text, and any other value as JSON.
func (t *editor) replaceWholeBody(e *Edit, value expression.Value) (Change, error) {
	if value == nil {
		return Change{}, errNoBody
	}
	content, isText := value.(string)
	body := []byte(content)
	if !isText {
		encoded, err := t.encodeResult(e, value)
		if err != nil {
			return Change{}, err
		}
		body = encoded
	}
	change := Change{Before: jsontext.Value(t.body), After: jsontext.Value(body)}
	t.body = body
	return change, nil
}

// isSameScalar reports whether raw is a spelling of value. The existing spelling is then kept, with its escapes and its precision.
func isSameScalar(raw jsontext.Value, value expression.Value) bool {
	switch value.(type) {
	case string, float64:
		if kind := raw.Kind(); kind == '"' || kind == '0' {
			decoded, err := expression.FromJSON(raw)
			return err == nil && decoded == value
		}
	}
	return false
}

func toOptionalValue(raw jsontext.Value) expression.Value {
	if raw == nil {
		return nil
	}
	return raw
}

// extractDocument returns body without a byte order mark, or errNotJSON.
func extractDocument(body []byte) ([]byte, error) {
	document := bytes.TrimPrefix(body, []byte(message.ByteOrderMark))
	if !jsontext.Value(document).IsValid(lenientOptions) {
		return nil, errNotJSON
	}
	return document, nil
}

func (t *editor) loadBody() error {
	if t.isBodyLoaded {
		return nil
	}
	decodeBody := t.bodySource.DecodeBody
	if bytes.Equal(t.bodySource.Body, t.fetched.Body) {
		decodeBody = t.decodeFetchedBody
	}
	body, err := decodeBody()
	t.initialBody, t.body, t.isBodyLoaded = body, body, err == nil
	return err
}

// storeBody compresses the edited body into the outgoing message. A body that no edit has changed keeps its bytes.
func (t *editor) storeBody() error {
	if bytes.Equal(t.body, t.initialBody) {
		return nil
	}
	if len(t.body) > max(message.MaxDecodedBodyBytes, len(t.initialBody)) {
		return errBodyTooLarge
	}
	err := t.bodySource.ReplaceBody(t.body)
	t.outgoing.Body = t.bodySource.Body
	return err
}
