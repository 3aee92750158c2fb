package setup

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

type contextListRequest struct{}

func (*contextListRequest) Bind(*pflag.FlagSet) {}

// ContextList is the result of context list.
type ContextList struct {
	Contexts []ListedContext `json:"contexts"`
}

// ListedContext is a context, without any password.
type ListedContext struct {
	Name          string   `json:"name"`
	Current       bool     `json:"current"`
	URL           []string `json:"url"`
	API           []string `json:"api"`
	ReadOnly      bool     `json:"read_only"`
	Protected     bool     `json:"protected"`
	RequireReason bool     `json:"require_reason"`
	MaxRate       *float64 `json:"max_rate"`

	protectionSummary string
}

// ListProtections returns the protections of c as a comma-separated list, or "" if it has none.
func ListProtections(c config.Context) string {
	var labels []string
	if c.MaxRate > 0 {
		labels = append(labels, "at most "+text.FormatRate(float64(c.MaxRate)))
	}
	if c.Protected {
		labels = append(labels, "protected")
	}
	if c.ReadOnly {
		labels = append(labels, "read-only")
	}
	if c.RequireReason {
		labels = append(labels, "requires a reason")
	}
	return strings.Join(labels, ", ")
}

// redactURLs returns urls without passwords. The result is never nil, so that JSON shows an empty list.
func redactURLs(urls []string) []string {
	redacted := make([]string, len(urls))
	for i, u := range urls {
		redacted[i] = endpoint.HidePasswords(u)
	}
	return redacted
}

func (*contextListRequest) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	cfg, err := env.LoadConfig()
	if err != nil {
		return nil, err
	}
	if _, err := cfg.FindContext(cfg.Current); cfg.Current != "" && err != nil {
		env.Notifyf("The current context cannot be used: %v", err)
	}
	list := &ContextList{[]ListedContext{}}
	for _, name := range cfg.ContextNames() {
		c := cfg.Contexts[name]
		listed := ListedContext{
			Name: name, Current: name == cfg.Current, URL: redactURLs(c.URL), API: redactURLs(c.API),
			ReadOnly: bool(c.ReadOnly), Protected: bool(c.Protected), RequireReason: bool(c.RequireReason), protectionSummary: ListProtections(c),
		}
		if c.MaxRate > 0 {
			listed.MaxRate = new(float64(c.MaxRate))
		}
		list.Contexts = append(list.Contexts, listed)
	}
	return list, nil
}

// Print writes a table.
func (l *ContextList) Print(w io.Writer) {
	if len(l.Contexts) == 0 {
		text.Printf(w, "There are no contexts. Add one with `spillway context add`.\n")
		return
	}
	var rows [][]string
	for _, c := range l.Contexts {
		marker := ""
		if c.Current {
			marker = "*"
		}
		rows = append(rows, []string{marker, c.Name, cmp.Or(strings.Join(c.URL, ","), strings.Join(c.API, ",")), c.protectionSummary})
	}
	text.WriteTable(w, []string{"", "NAME", "BROKER", "PROTECTIONS"}, rows)
}
