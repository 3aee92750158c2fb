package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"

	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// maxConfigRate, in messages per second, rejects infinity and rates that no broker reaches.
const maxConfigRate = 1e12

// roleNames lists the valid values of Role. They equal the values of diagnose.Role.
var roleNames = []string{"work", "delay", "dead-letter", "ignore"}

// These types validate their values while they are decoded, so that an error has a line number.
type (
	// URLs is one address, or a list of nodes.
	URLs []string
	// Command is a program and its arguments. It is not run through a shell.
	Command []string
	// Rate is messages per second; 0 means not set.
	Rate float64
	// Duration is a positive duration with a unit.
	Duration time.Duration
	// Bool accepts the boolean spellings of YAML 1.1 and 1.2.
	Bool bool
	// Glob is a pattern of queue names.
	Glob string
	// Role is the purpose of a queue; "" means that it is inferred.
	Role string
)

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (u *URLs) UnmarshalYAML(node ast.Node) error {
	list, ok := yamlfile.ReadScalars(node)
	*u = list
	if !ok {
		return errors.New("expected a URL or a list of URLs")
	}
	return nil
}

// MarshalYAML writes a single URL without a list.
func (u URLs) MarshalYAML() (any, error) {
	if len(u) == 1 {
		return u[0], nil
	}
	return []string(u), nil
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (c *Command) UnmarshalYAML(node ast.Node) error {
	list, ok := yamlfile.ReadScalars(node)
	*c = list
	if !ok || node.Type() != ast.SequenceType || len(list) == 0 {
		return errors.New("a command is not run through a shell; write it as a list of arguments, such as [pass, show, mq/prod]")
	}
	return nil
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (r *Rate) UnmarshalYAML(node ast.Node) error {
	s, _ := yamlfile.ReadScalar(node)
	f, err := strconv.ParseFloat(strings.TrimSuffix(s, "/s"), 64)
	*r = Rate(f)
	if err != nil || !(f > 0 && f < maxConfigRate) {
		return errors.New("expected messages per second above 0, such as 2000; for no limit, omit the key")
	}
	return nil
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (d *Duration) UnmarshalYAML(node ast.Node) error {
	s, _ := yamlfile.ReadScalar(node)
	parsed, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(s, " ", "")))
	*d = Duration(parsed)
	if err != nil || parsed <= 0 {
		return errors.New("expected a duration with a unit, such as 90s, 10m or 1h")
	}
	return nil
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (b *Bool) UnmarshalYAML(node ast.Node) error {
	s, _ := yamlfile.ReadScalar(node)
	on, ok := yamlfile.ParseBool(s)
	*b = Bool(on)
	if !ok {
		return errors.New("expected true or false")
	}
	return nil
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (g *Glob) UnmarshalYAML(node ast.Node) error {
	s, ok := yamlfile.ReadScalar(node)
	*g = Glob(s)
	if !ok {
		return errors.New("expected a queue name or a glob, such as 'orders*'")
	}
	return text.ValidateGlob(s)
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (r *Role) UnmarshalYAML(node ast.Node) error {
	s, _ := yamlfile.ReadScalar(node)
	*r = Role(strings.ToLower(s))
	if !slices.Contains(roleNames, string(*r)) {
		return errors.New("expected one of the roles " + strings.Join(roleNames, ", "))
	}
	return nil
}
