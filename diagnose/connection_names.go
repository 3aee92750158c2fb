package diagnose

import (
	"fmt"

	"github.com/spillway-mq/spillway/internal/text"
)

// ConnectionNames indexes the client names (the connection_name property) of a set of connections by their addresses.
// An address is the broker's name for a connection, such as "10.0.0.7:51234 -> 10.0.0.1:5672".
type ConnectionNames struct {
	nameByAddress map[string]string
	countByName   map[string]int
}

// NewConnectionNames indexes the connections of consumers. It reads only Connection and Label.
func NewConnectionNames(consumers []Consumer) ConnectionNames {
	names := ConnectionNames{nameByAddress: map[string]string{}, countByName: map[string]int{}}
	for _, consumer := range consumers {
		if consumer.Label != "" && names.nameByAddress[consumer.Connection] == "" {
			names.nameByAddress[consumer.Connection] = consumer.Label
			names.countByName[consumer.Label]++
		}
	}
	return names
}

// LookupName returns the client name of the connection at address, or "" if it has none.
func (n ConnectionNames) LookupName(address string) string { return n.nameByAddress[address] }

// FormatName returns the display name of the connection at address: its client name, followed by address
// if another connection has the same client name. It returns address if the connection has no client name.
func (n ConnectionNames) FormatName(address string) string {
	name := n.nameByAddress[address]
	if name == "" {
		return address
	}
	if n.countByName[name] > 1 {
		return fmt.Sprintf("%s (%s)", name, address)
	}
	return name
}

// BuildKickArgv returns the kick command that closes exactly the connections at addresses.
// It uses each client name that is unique and printable, and otherwise the address.
func (n ConnectionNames) BuildKickArgv(queue string, addresses ...string) []string {
	var flags []string
	for _, address := range addresses {
		name := n.nameByAddress[address]
		if n.countByName[name] != 1 || text.EscapeControlChars(name) != name {
			name = address
		}
		flags = append(flags, "--connection", name)
	}
	return BuildArgv("kick", []string{queue}, flags...)
}
