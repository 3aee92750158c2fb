package management

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// version is a release's major, minor and patch number.
type version [3]int

var versionPattern = regexp.MustCompile(`(\d+)\.(\d+)(?:\.(\d+))?`)

// parseVersion ignores a prefix or suffix, as in "4.3.0-rc.1". It returns the zero value if text has no version.
func parseVersion(text string) version {
	var parsed version
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return parsed
	}
	for i, number := range match[1:] {
		value, err := strconv.Atoi(cmp.Or(number, "0")) // a missing patch number is 0
		debuglog.IgnoreError("parse the broker version", err)
		parsed[i] = value
	}
	return parsed
}

func (v version) isAtLeast(other version) bool { return slices.Compare(v[:], other[:]) >= 0 }

// MajorVersion returns the first number of the broker's version.
func (o Overview) MajorVersion() int { return parseVersion(o.Version)[0] }

// IsAtLeast reports whether the broker's version is major.minor or later.
func (o Overview) IsAtLeast(major, minor int) bool {
	return parseVersion(o.Version).isAtLeast(version{major, minor, 0})
}
