// Package config reads and edits the contexts and queue settings.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// Version is the newest format of the config file that this release reads.
const Version = 1

// Config is the config file.
type Config struct {
	Version  int                `yaml:"version,omitempty"`
	Current  string             `yaml:"current,omitempty"`
	Contexts map[string]Context `yaml:"contexts,omitempty"`
	Queues   []Queue            `yaml:"queues,omitempty"`

	Path string `yaml:"-"`
	file *yamlfile.File
}

// Context is a named broker and vhost, with its credentials and protections.
type Context struct {
	Name string `yaml:"-"`

	URL        URLs `yaml:"url,omitempty"`
	API        URLs `yaml:"api,omitempty"`
	Prometheus URLs `yaml:"prometheus,omitempty"`

	// History is the URL of a Prometheus-compatible query API.
	History                string  `yaml:"history,omitempty"`
	HistoryCluster         string  `yaml:"history_cluster,omitempty"`
	HistoryPasswordCommand Command `yaml:"history_password_command,omitempty,flow"`
	HistoryTokenCommand    Command `yaml:"history_token_command,omitempty,flow"`

	PasswordCommand Command `yaml:"password_command,omitempty,flow"`
	TokenCommand    Command `yaml:"token_command,omitempty,flow"`
	CAFile          string  `yaml:"ca_file,omitempty"`
	CertFile        string  `yaml:"cert_file,omitempty"`
	KeyFile         string  `yaml:"key_file,omitempty"`
	TLSServerName   string  `yaml:"tls_server_name,omitempty"`
	AuditCommand    Command `yaml:"audit_command,omitempty,flow"`

	ReadOnly      Bool `yaml:"read_only,omitempty"`
	Protected     Bool `yaml:"protected,omitempty"`
	RequireReason Bool `yaml:"require_reason,omitempty"`
	MaxRate       Rate `yaml:"max_rate,omitempty"`

	// Inherited is set by InheritProtections, which also updates the four fields above.
	Inherited Inherited `yaml:"-"`
}

// Queue is the settings for the queues whose names match a glob.
type Queue struct {
	Match           Glob     `yaml:"match"`
	Role            Role     `yaml:"role"`
	DrainWithin     Duration `yaml:"drain_within"`
	MaxWait         Duration `yaml:"max_wait"`
	Budget          Rate     `yaml:"budget"`
	PrefetchCommand Command  `yaml:"prefetch_command"`
	ScaleCommand    Command  `yaml:"scale_command"`
}

// Load reads the config file at path. A missing file is an empty config unless mustExist is true.
// If path is "", it reads the default file, which may be missing.
func Load(path string, mustExist bool) (*Config, error) {
	if path == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			debuglog.IgnoreError("find the user config directory", err)
			return &Config{}, nil
		}
		path, mustExist = filepath.Join(dir, "spillway", "config.yaml"), false
	}
	c := &Config{Path: path}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !mustExist {
		return c, nil
	}
	f, err := disk.Open("config", path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	file, err := yamlfile.Read(path, f)
	if err != nil {
		return nil, err
	}
	if err := yamlfile.Decode(file, c); err != nil {
		return nil, err
	}
	c.Path, c.file = path, file
	if c.Version > Version {
		return nil, fmt.Errorf("%s has version %d, and this release reads version %d; upgrade Spillway", path, c.Version, Version)
	}
	for i, q := range c.Queues {
		if q.Match == "" {
			return nil, fmt.Errorf("%s: entry %d of queues has no match; add one, as in `match: orders*`", path, i+1)
		}
	}
	return c, nil
}

// ContextNames lists the names of the contexts, sorted.
func (c *Config) ContextNames() []string { return slices.Sorted(maps.Keys(c.Contexts)) }

// FindContext returns the named context, with relative paths resolved against the directory of the config file.
func (c *Config) FindContext(name string) (Context, error) {
	found, ok := c.Contexts[name]
	if !ok {
		return found, fmt.Errorf("no context %q in %s; %s", name, c.Path, text.SuggestName(name, c.ContextNames(), "add one with `spillway context add`"))
	}
	if len(found.URL)+len(found.API) == 0 && found.History == "" {
		return found, fmt.Errorf("context %q in %s has neither url nor api; add one", name, c.Path)
	}
	found.Name = name
	for _, path := range []*string{&found.CAFile, &found.CertFile, &found.KeyFile} {
		if *path != "" {
			*path = c.resolvePath(*path)
		}
	}
	found.PasswordCommand = c.resolveCommand(found.PasswordCommand)
	found.TokenCommand = c.resolveCommand(found.TokenCommand)
	found.HistoryPasswordCommand = c.resolveCommand(found.HistoryPasswordCommand)
	found.HistoryTokenCommand = c.resolveCommand(found.HistoryTokenCommand)
	found.AuditCommand = c.resolveCommand(found.AuditCommand)
	return found, nil
}

// QueueSettings returns the settings of the first entry that matches.
func (c *Config) QueueSettings(name string) Queue {
	for _, q := range c.Queues {
		if text.MatchGlob(string(q.Match), name) {
			q.PrefetchCommand, q.ScaleCommand = c.resolveCommand(q.PrefetchCommand), c.resolveCommand(q.ScaleCommand)
			return q
		}
	}
	return Queue{}
}

// resolvePath returns path as an absolute path. It expands ~/, and resolves a relative path against the directory of the config file.
func (c *Config) resolvePath(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		debuglog.IgnoreError("find the home directory", err)
		if err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return path
	}
	dir, err := filepath.Abs(filepath.Dir(c.Path))
	debuglog.IgnoreError("resolve the config directory", err)
	return filepath.Join(dir, path)
}

// resolveCommand resolves the program of argv with resolvePath, unless it is a name to look up in PATH.
func (c *Config) resolveCommand(argv Command) Command {
	if len(argv) == 0 || filepath.Base(argv[0]) == argv[0] {
		return argv
	}
	return append(Command{c.resolvePath(argv[0])}, argv[1:]...)
}
