package app

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// identityTimeout bounds the identity requests to the command's own broker, whose API is slow during an incident.
	identityTimeout = 10 * time.Second
	// candidateTimeout bounds each DNS check and identity fetch for another context, whose broker may be unreachable.
	candidateTimeout = 3 * time.Second
)

// brokerMatcher decides which contexts are on the broker that a client reaches.
type brokerMatcher struct {
	endpoints config.Endpoints
	// explicit is true if the user selected a context for the client's vhost.
	explicit      bool
	cache         identityCache
	newClient     func(endpoint.Address) *broker.Client
	fetchIdentity func() clusterIdentity // memoized, and safe for concurrent use
}

// resolveProtections returns selected with the protections of every context on the client's broker and vhost.
// It never runs another context's password_command or token_command.
func (e *Env) resolveProtections(ctx context.Context, cfg *config.Config, selected config.Context, client *broker.Client) (config.Context, error) {
	endpoints, err := selected.ParseEndpoints()
	if err != nil {
		return selected, err
	}
	stateDirectory, err := e.ResolveStateDirectory()
	if err != nil {
		return selected, err
	}
	matcher := brokerMatcher{
		endpoints:     endpoints,
		explicit:      selected.Name != "" && endpoints.Vhost == client.Vhost,
		cache:         identityCache{stateDirectory},
		newClient:     e.newRedactedClient,
		fetchIdentity: sync.OnceValue(func() clusterIdentity { return fetchClusterIdentity(ctx, client, identityTimeout) }),
	}

	var group sync.WaitGroup
	if selected.HasProtections() && matcher.cache.loadIdentity(endpoints).isStale() {
		group.Go(func() { matcher.cache.storeIdentity(endpoints, matcher.fetchIdentity()) })
	}
	candidates := cfg.ListCandidates(selected, client.Vhost, matcher.explicit)
	matched := make([]bool, len(candidates))
	for i, candidate := range candidates {
		group.Go(func() { matched[i] = matcher.isSameBroker(ctx, candidate) })
	}
	group.Wait()

	var matches []config.Context
	for i, candidate := range candidates {
		if matched[i] {
			matches = append(matches, candidate.Context)
		}
	}
	return selected.InheritProtections(matches...), nil
}

func (m brokerMatcher) isSameBroker(ctx context.Context, candidate config.Candidate) bool {
	if m.endpoints.Overlaps(candidate.Endpoints) {
		return true
	}
	// An explicitly selected context never matches by cluster name, so defining one resolves a name collision.
	identity := m.findIdentity(ctx, candidate)
	if identity.isKnown() && identity.isSameCluster(m.fetchIdentity(), !m.explicit) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, candidateTimeout)
	defer cancel()
	return m.endpoints.OverlapsByDNS(ctx, candidate.Endpoints)
}

// findIdentity returns the candidate's cached cluster identity. It refreshes a stale one if the candidate's URL
// contains a password, unless a context was selected explicitly: that one must not wait for other brokers.
func (m brokerMatcher) findIdentity(ctx context.Context, candidate config.Candidate) clusterIdentity {
	cached := m.cache.loadIdentity(candidate.Endpoints)
	if m.explicit || !cached.isStale() || len(candidate.PasswordCommand)+len(candidate.TokenCommand) > 0 {
		return cached
	}
	address, err := candidate.ResolveAddress(ctx)
	debuglog.IgnoreError("resolve the address of context "+candidate.Name, err)
	if err != nil || address.NeedsPassword() {
		return cached
	}
	fetched := fetchClusterIdentity(ctx, m.newClient(address), candidateTimeout)
	m.cache.storeIdentity(candidate.Endpoints, fetched)
	return cmp.Or(fetched, cached)
}

// inheritAuditCommands adds the audit commands of the contexts that share an address and the vhost with selected. It does no I/O.
func inheritAuditCommands(cfg *config.Config, selected config.Context, vhostFlag string) config.Context {
	endpoints, err := selected.ParseEndpoints()
	if err != nil {
		debuglog.IgnoreError("parse context endpoints", err)
		return selected // an invalid URL matches no context, and commands that use the broker report it
	}
	for _, candidate := range cfg.ListCandidates(selected, cmp.Or(vhostFlag, endpoints.Vhost), false) {
		if endpoints.Overlaps(candidate.Endpoints) {
			selected = selected.InheritAuditCommands(candidate.Context)
		}
	}
	return selected
}

// remoteChange is a change that can publish to a second broker or vhost.
type remoteChange interface {
	// DestinationEnvironment returns nil if the destination is in the job's own vhost.
	DestinationEnvironment() *action.Environment
}

// ProtectDestination resolves the protections of the change's destination, which the job
// then enforces, and sends the job's audit records to the audit commands of both environments.
func (e *Env) ProtectDestination(ctx context.Context, job *action.Job, change action.Change) (err error) {
	remote, isRemote := change.(remoteChange)
	if !isRemote || remote.DestinationEnvironment() == nil {
		return nil
	}
	destination := remote.DestinationEnvironment()
	destination.Context, err = e.resolveProtections(ctx, job.Config, destination.Context, destination.Client)
	if err != nil {
		return err
	}
	job.Log, err = e.openContextLog(job.Context.InheritAuditCommands(destination.Context))
	return err
}
