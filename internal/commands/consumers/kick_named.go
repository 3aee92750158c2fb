package consumers

import (
	"maps"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/text"
)

// matchConnections returns the addresses of the queue's connections that name selects. An address takes precedence over a client name.
func (a *kickAction) matchConnections(name string) []string {
	var addresses []string
	for _, consumer := range a.consumers {
		address := consumer.Channel.Connection
		if address == name {
			return []string{address}
		}
		if a.connectionNames.LookupName(address) == name {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// formatConnections lists the display names of the connections at addresses.
func (a *kickAction) formatConnections(addresses []string) string {
	var names []string
	for _, address := range addresses {
		names = append(names, a.connectionNames.FormatName(address))
	}
	slices.Sort(names)
	return text.FormatList(slices.Compact(names), maxListedConsumers)
}

// describeCandidates returns the part of a refusal that lists the valid values of --connection.
func (a *kickAction) describeCandidates() string {
	var addresses []string
	for _, consumer := range a.consumers {
		if consumer.Channel.Connection != "" {
			addresses = append(addresses, consumer.Channel.Connection)
		}
	}
	switch {
	case len(a.consumers) == 0:
		return "the queue has no consumers"
	case len(addresses) == 0:
		return "the broker reports no connection for its consumers, which use AMQP 1.0 or connected in the last 10 s"
	}
	return "its connections are " + a.formatConnections(addresses)
}

// selectNamedConnections returns the connections that --connection selects, with their display names, and checks the guards on each name.
// stuckConnections is what kick closes without that flag.
func (a *kickAction) selectNamedConnections(stuckConnections map[string]string) map[string]string {
	plan, selected := a.job.Plan, map[string]string{}
	isStuck := func(address string) bool { return stuckConnections[address] != "" }
	for _, name := range a.options.connections {
		addresses := a.matchConnections(name)
		if len(addresses) == 0 {
			plan.CheckGuard(action.GuardDriver, true, "no connection named %q consumes from queue %q; %s", name, a.queue, a.describeCandidates())
			return nil
		}
		for _, address := range addresses {
			selected[address] = a.connectionNames.FormatName(address)
		}
		// Replicas often share a client name, and the working ones must not be closed by accident.
		stuckAddresses := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return !isStuck(address) })
		if len(stuckAddresses) > 0 && len(stuckAddresses) < len(addresses) {
			plan.CheckGuard(action.GuardNotStuck, true, "%d connections are named %q, with %d stuck; to close only the stuck ones, run `%s`",
				len(addresses), name, len(stuckAddresses),
				diagnose.FormatCommandLine(a.connectionNames.BuildKickArgv(a.queue, stuckAddresses...), a.job.ClassifierOptions.Flags(a.job.Client.Vhost)))
		}
	}
	if otherAddresses := slices.DeleteFunc(slices.Collect(maps.Keys(selected)), isStuck); len(otherAddresses) > 0 {
		plan.AddNote("Not known to be stuck, so jobs in progress may be interrupted: %s.", a.formatConnections(otherAddresses))
	}
	return selected
}
