package runbooks

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/disk"
)

const stateVersion = 1

// runState is the stored data that a resume needs. The message count of each step is in the audit log.
type runState struct {
	Version  int               `json:"v"`
	ID       string            `json:"id"`
	Name     string            `json:"name"`
	Text     string            `json:"text"`   // the runbook at the start of the run; later edits of its file do not apply
	Params   map[string]string `json:"params"` // with a placeholder for each secret
	Incident string            `json:"incident"`
	Reason   string            `json:"reason"`
	Allow    []string          `json:"allow"`
	Cluster  string            `json:"cluster"`
	Vhost    string            `json:"vhost"`
	Approved *action.Plan      `json:"approved,omitempty"`
	// Finished holds the steps that a resume does not repeat, by step path.
	Finished map[string]*StepResult `json:"finished"`
}

func buildStatePath(dir, id string) string {
	return filepath.Join(dir, "runs", filepath.Base(id)+".json")
}

func (s *runState) saveState(dir string) error {
	data, err := json.Marshal(s)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(buildStatePath(dir, s.ID)), 0o700)
	}
	if err == nil {
		err = disk.Replace(buildStatePath(dir, s.ID), data)
	}
	if err != nil {
		return fmt.Errorf("cannot save the run state: %w; free disk space, or set SPILLWAY_STATE_DIR to a writable directory", err)
	}
	return nil
}

func loadState(dir, id string) (*runState, error) {
	data, err := os.ReadFile(buildStatePath(dir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no run %q was started on this machine; `spillway audit list --all` lists the run IDs", id)
	}
	s := &runState{}
	if err == nil {
		err = json.Unmarshal(data, s)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the state of run %s: %w; start a new run", id, err)
	}
	if s.Version != stateVersion || s.Finished == nil {
		return nil, fmt.Errorf("run %s was saved in version %d, and this release reads version %d; upgrade Spillway", id, s.Version, stateVersion)
	}
	return s, nil
}
