package operation

import (
	"fmt"
	"io"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/text"
)

// Result is the output of an operation.
type Result = app.Result

// Renderer is a Result that supports the output formats in Operation.Formats.
type Renderer interface {
	Render(w io.Writer, format string) error
}

// MessageResult is a Result that consists of one line of text.
type MessageResult struct {
	Message string `json:"message"`
}

// NewMessageResult returns a MessageResult with formatted text.
func NewMessageResult(format string, args ...any) Result {
	return MessageResult{fmt.Sprintf(format, args...)}
}

// Print writes the text and a newline.
func (r MessageResult) Print(w io.Writer) { text.Printf(w, "%s\n", r.Message) }
