package text

import (
	"fmt"
	"path"
	"strings"
)

// slashReplacer hides slashes from path.Match. A queue name is not a path, so a wildcard must match a slash.
var slashReplacer = strings.NewReplacer("/", "\x00")

// MatchGlob reports whether name is the pattern itself, or matches it as a glob.
func MatchGlob(pattern, name string) bool {
	if pattern == name {
		return true
	}
	ok, _ := path.Match(slashReplacer.Replace(pattern), slashReplacer.Replace(name))
	return ok
}

// IsGlob reports whether pattern has a wildcard.
func IsGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// ValidateGlob returns an error if pattern is malformed.
func ValidateGlob(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil {
		return fmt.Errorf(`%q is not a valid glob: close each [ with ], or write \[ for the bracket itself`, pattern)
	}
	return nil
}
