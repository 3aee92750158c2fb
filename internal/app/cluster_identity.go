package app

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
)

const (
	identityVersion = 1
	// identityRefreshInterval is the age at which the next use of a context fetches its cluster identity again.
	identityRefreshInterval = time.Hour
)

// clusterIdentity identifies a cluster at any of its addresses. The zero value is an unknown identity.
type clusterIdentity struct {
	Version int    `json:"v"`
	Name    string `json:"name"`
	// ID is "" if the user may not read the internal cluster ID.
	ID        string    `json:"id"`
	FetchedAt time.Time `json:"fetched_at"`
}

// fetchClusterIdentity returns the zero value if the management API does not answer within timeout.
func fetchClusterIdentity(ctx context.Context, client *broker.Client, timeout time.Duration) clusterIdentity {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	overview, err := client.FetchOverview(ctx)
	if err != nil {
		debuglog.IgnoreError("fetch cluster identity", err)
		return clusterIdentity{}
	}
	return clusterIdentity{identityVersion, overview.Cluster, client.FetchClusterID(ctx), time.Now().UTC()}
}

func (i clusterIdentity) isKnown() bool { return i.Name != "" }

func (i clusterIdentity) isStale() bool { return time.Since(i.FetchedAt) > identityRefreshInterval }

// isSameCluster compares cluster IDs. If either ID is missing and allowNameMatch is true, it compares names, which are not unique.
func (i clusterIdentity) isSameCluster(other clusterIdentity, allowNameMatch bool) bool {
	if i.ID != "" && other.ID != "" {
		return i.ID == other.ID
	}
	return allowNameMatch && i.isKnown() && i.Name == other.Name
}

// identityCache stores the cluster identity of each context that has protections, so that
// it is available without the context's credentials. Entries are keyed by endpoints.
type identityCache struct{ stateDirectory string }

func (c identityCache) buildEntryPath(endpoints config.Endpoints) string {
	key := sha256.Sum256(fmt.Append(nil, endpoints.AMQP, endpoints.API))
	return filepath.Join(c.stateDirectory, "clusters", fmt.Sprintf("%.16x.json", key))
}

// loadIdentity returns the zero value for a missing, damaged or newer entry.
func (c identityCache) loadIdentity(endpoints config.Endpoints) clusterIdentity {
	data, err := os.ReadFile(c.buildEntryPath(endpoints))
	if err != nil {
		debuglog.IgnoreError("read cached cluster identity", err)
		return clusterIdentity{}
	}
	var identity clusterIdentity
	err = json.Unmarshal(data, &identity)
	debuglog.IgnoreError("decode cached cluster identity", err)
	if err != nil || identity.Version != identityVersion {
		return clusterIdentity{}
	}
	return identity
}

// storeIdentity ignores write errors: commands that only read must work without a writable state directory.
func (c identityCache) storeIdentity(endpoints config.Endpoints, identity clusterIdentity) {
	if !identity.isKnown() {
		return
	}
	debuglog.IgnoreError("cache cluster identity", writeJSONFile(c.buildEntryPath(endpoints), identity))
}

func writeJSONFile(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	err = os.MkdirAll(filepath.Dir(path), 0o700)
	if err != nil {
		return err
	}
	return disk.Replace(path, data)
}
