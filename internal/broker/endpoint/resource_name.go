package endpoint

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

const (
	// maxNameSize is the AMQP limit, in bytes, of a queue or exchange name.
	maxNameSize = 255
	// truncatedNameSize is the number of bytes kept of a longer name, which leaves space for the hash.
	truncatedNameSize = 230
)

// ResourceName returns spillway.KIND.SUBJECT. A name above maxNameSize is truncated, and ends with a hash of subject.
func ResourceName(kind, subject string) string {
	name := Prefix + kind + "." + subject
	if len(name) <= maxNameSize {
		return name
	}
	return fmt.Sprintf("%s~%.8x", strings.ToValidUTF8(name[:truncatedNameSize], ""), sha256.Sum256([]byte(subject)))
}
