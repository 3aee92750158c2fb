package app

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// LoadClusterLabel returns the label that StoreClusterLabel stored for address, or "".
// With it, serve finds its own alerts if it restarts while the broker is down.
func (e *Env) LoadClusterLabel(address endpoint.Address) string {
	path, err := e.resolveClusterLabelPath(address)
	if err != nil {
		debuglog.IgnoreError("locate cached cluster label", err)
		return ""
	}
	data, err := os.ReadFile(path)
	if err != nil {
		debuglog.IgnoreError("read cached cluster label", err)
		return ""
	}
	var label string
	debuglog.IgnoreError("decode cached cluster label", json.Unmarshal(data, &label))
	return label
}

// StoreClusterLabel caches label for address. It ignores errors: serve must work without a writable state directory.
func (e *Env) StoreClusterLabel(address endpoint.Address, label string) {
	path, err := e.resolveClusterLabelPath(address)
	if err == nil {
		err = writeJSONFile(path, label)
	}
	debuglog.IgnoreError("cache cluster label", err)
}

func (e *Env) resolveClusterLabelPath(address endpoint.Address) (string, error) {
	stateDirectory, err := e.ResolveStateDirectory()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256([]byte(address.API[0].Host + address.API[0].Path))
	return filepath.Join(stateDirectory, "clusters", fmt.Sprintf("%.16x.label.json", key)), nil
}
