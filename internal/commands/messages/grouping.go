package messages

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxGroupCount and maxGroupKeyBytes bound the memory of an inspection in which every message differs.
	maxGroupCount    = 10_000
	maxGroupKeyBytes = 4096
	// maxCachedErrorCount and maxCachedErrorBytes bound the cache of normalized error texts.
	maxCachedErrorCount = 1000
	maxCachedErrorBytes = 1000
	// maxExampleLength truncates an example error, which may be a stack trace.
	maxExampleLength = 500
	// maxJSONYear is the last year that time.Time can encode as JSON.
	maxJSONYear = 9999
)

// groupKey identifies a group. With --by only literal is set, and otherwise only the other fields.
type groupKey struct{ literal, task, origin, reason, normalizedError string }

// messageGrouper counts the messages of a scan in groups.
type messageGrouper struct {
	// by and where are nil if their flag is not given.
	by, where        *expression.Program
	groups           map[groupKey]*Group
	normalizedErrors map[string]string
	ungroupedCount   int64
}

func newMessageGrouper(by, where *expression.Program) *messageGrouper {
	return &messageGrouper{by: by, where: where, groups: map[groupKey]*Group{}, normalizedErrors: map[string]string{}}
}

func (g *messageGrouper) addMessage(msg *message.Message, resolveFailure func() message.Failure) {
	failure := resolveFailure()
	key, value := g.computeKey(msg, resolveFailure)
	group := g.groups[key]
	if group == nil {
		if len(g.groups) >= maxGroupCount || len(key.literal)+len(key.task)+len(key.origin) > maxGroupKeyBytes {
			g.ungroupedCount++
			return
		}
		group = g.newGroup(key, value, failure)
		g.groups[key] = group
	}
	group.Count++
	group.Bytes += int64(len(msg.Body))
	group.extendTimeRange(cmp.Or(failure.At, msg.Timestamp).UTC())
}

// computeKey returns the key of the group of msg, and the value of --by if it has one.
func (g *messageGrouper) computeKey(msg *message.Message, resolveFailure func() message.Failure) (groupKey, expression.Value) {
	if g.by == nil {
		failure := resolveFailure()
		return groupKey{task: failure.Task, origin: failure.Queue, reason: failure.Reason, normalizedError: g.normalizeError(failure.Error)}, nil
	}
	value, err := g.by.Eval(msg.BuildVariables(g.by.UsedNames, resolveFailure))
	if err != nil {
		slog.Debug("cannot evaluate --by for a message", "message_id", msg.MessageId) // The error may quote the body.
	}
	return groupKey{literal: expression.FormatLiteral(value)}, value
}

func (g *messageGrouper) normalizeError(errorText string) string {
	errorText = message.SkipTraceback(errorText)
	if normalized, isCached := g.normalizedErrors[errorText]; isCached {
		return normalized
	}
	normalized := message.NormalizeErrorText(errorText)
	if len(g.normalizedErrors) < maxCachedErrorCount && len(errorText) < maxCachedErrorBytes {
		g.normalizedErrors[strings.Clone(errorText)] = normalized
	}
	return normalized
}

func (g *messageGrouper) newGroup(key groupKey, value expression.Value, failure message.Failure) *Group {
	group := &Group{}
	switch {
	case g.by == nil:
		group.Origin, group.Reason, group.Error = NilIfEmpty(key.origin), NilIfEmpty(key.reason), NilIfEmpty(key.normalizedError)
		group.Task = NilIfEmpty(key.task)
		group.Example = NilIfEmpty(text.Truncate(message.SkipTraceback(failure.Error), maxExampleLength))
		conditions := []string{formatEquality("origin", key.origin), formatEquality("reason", key.reason), formatEquality("error_group", key.normalizedError)}
		group.Where = strings.Join(conditions, " && ")
	case strings.ContainsAny(g.by.Source, " ?|&<>="):
		group.Where = "(" + g.by.Source + ") == " + key.literal
	default:
		group.Where = g.by.Source + " == " + key.literal
	}
	if value != nil {
		group.Key = new(expression.Format(value))
	}
	if g.where != nil {
		group.Where = "(" + g.where.Source + ") && " + group.Where
	}
	return group
}

// listGroups returns the groups, largest first. Call it once. The result is never nil, so that it is encoded as a JSON array.
func (g *messageGrouper) listGroups() []*Group {
	groups := slices.AppendSeq([]*Group{}, maps.Values(g.groups))
	// A group without a task must exclude the groups with one. If there are none, the condition would only lengthen the expression.
	if slices.ContainsFunc(groups, func(group *Group) bool { return group.Task != nil }) {
		for key, group := range g.groups {
			group.Where += " && " + formatEquality("task", key.task)
		}
	}
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Where, b.Where)) })
	return groups
}

// extendTimeRange updates Oldest and Newest. It ignores a time that is missing or that JSON cannot encode.
func (g *Group) extendTimeRange(at time.Time) {
	if at.IsZero() || at.Year() <= 0 || at.Year() > maxJSONYear {
		return
	}
	if g.Oldest == nil || at.Before(*g.Oldest) {
		g.Oldest = &at
	}
	if g.Newest == nil || at.After(*g.Newest) {
		g.Newest = &at
	}
}

// formatEquality returns the expression that compares variable with value. An empty value is compared as nil.
func formatEquality(variable, value string) string {
	if value == "" {
		return variable + " == nil"
	}
	return variable + " == " + expression.FormatLiteral(value)
}

// NilIfEmpty returns a pointer to s, or nil if s is empty.
func NilIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
