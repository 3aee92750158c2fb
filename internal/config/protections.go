package config

import (
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Inherited is the protections that a context has from other contexts of the same broker and vhost.
type Inherited struct {
	// ReadOnly, Protected and RequireReason name the context that sets the key. Each is "" unless it was inherited.
	ReadOnly, Protected, RequireReason string
	AuditCommands                      []Command
}

// HasProtections reports whether the context sets read_only, protected, require_reason, max_rate or audit_command.
func (c Context) HasProtections() bool {
	return bool(c.ReadOnly || c.Protected || c.RequireReason) || c.MaxRate > 0 || len(c.AuditCommands()) > 0
}

// DescribeReadOnly returns the text of a read-only refusal, which names the context that sets read_only.
func (c Context) DescribeReadOnly() string {
	if c.Inherited.ReadOnly == "" {
		return fmt.Sprintf("context %s is read-only; select a writable context with --context", c.Name)
	}
	return fmt.Sprintf("context %s is read-only, and covers this broker and vhost; "+
		"select a writable context for them with --context, or --to-context for a destination", c.Inherited.ReadOnly)
}

// AuditCommands lists the context's own audit_command and the inherited ones, without duplicates.
func (c Context) AuditCommands() []Command {
	if len(c.AuditCommand) == 0 {
		return c.Inherited.AuditCommands
	}
	return append([]Command{c.AuditCommand}, c.Inherited.AuditCommands...)
}

// InheritProtections returns c with the stricter value of each protection of c and others.
// An unnamed c takes the name of the first read-only context in others, or else of the first context.
func (c Context) InheritProtections(others ...Context) Context {
	unnamed := c.Name == ""
	for _, other := range others {
		if unnamed && (c.Name == "" || bool(other.ReadOnly && !c.ReadOnly)) {
			c.Name = other.Name
		}
		if other.ReadOnly && !c.ReadOnly {
			c.ReadOnly, c.Inherited.ReadOnly = true, other.Name
		}
		if other.Protected && !c.Protected {
			c.Protected, c.Inherited.Protected = true, other.Name
		}
		if other.RequireReason && !c.RequireReason {
			c.RequireReason, c.Inherited.RequireReason = true, other.Name
		}
		if other.MaxRate > 0 && (c.MaxRate == 0 || other.MaxRate < c.MaxRate) {
			c.MaxRate = other.MaxRate
		}
		c = c.InheritAuditCommands(other)
	}
	return c
}

// InheritAuditCommands returns c with those audit commands of other that it lacks.
func (c Context) InheritAuditCommands(other Context) Context {
	for _, command := range other.AuditCommands() {
		present := slices.ContainsFunc(c.AuditCommands(), func(own Command) bool { return slices.Equal(own, command) })
		if !present {
			c.Inherited.AuditCommands = append(slices.Clip(c.Inherited.AuditCommands), command)
		}
	}
	return c
}

// Candidate is a context whose protections apply if it is on the same broker as the selected context.
type Candidate struct {
	Context
	Endpoints Endpoints
}

// ListCandidates returns the other contexts that set protections on vhost, sorted by name.
//
// If explicit is true, the user selected a context for this same vhost. A read-only context then
// contributes its audit_command only, so that a config can pair a read-only and a writable context.
func (c *Config) ListCandidates(selected Context, vhost string, explicit bool) []Candidate {
	var candidates []Candidate
	for _, name := range c.ContextNames() {
		other, err := c.FindContext(name)
		debuglog.IgnoreError("read context "+name, err)
		if err != nil || name == selected.Name {
			continue
		}
		if explicit && bool(other.ReadOnly) {
			other.ReadOnly, other.Protected, other.RequireReason, other.MaxRate = false, false, false, 0
		}
		endpoints, err := other.ParseEndpoints()
		debuglog.IgnoreError("parse the URLs of context "+name, err)
		if err == nil && endpoints.Vhost == vhost && other.HasProtections() {
			candidates = append(candidates, Candidate{other, endpoints})
		}
	}
	return candidates
}
