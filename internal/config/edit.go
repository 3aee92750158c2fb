package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/goccy/go-yaml"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// AddContext saves a new context. The first one becomes the current one.
func (c *Config) AddContext(name string, context Context) error {
	if _, exists := c.Contexts[name]; exists {
		return fmt.Errorf("context %q exists; choose another name, or edit %s", name, c.Path)
	}
	return c.editFile(func(doc *yaml.MapSlice) {
		if c.Current == "" && len(c.Contexts) == 0 {
			*findOrAddKey(doc, "current") = name
		}
		contexts, _ := (*findOrAddKey(doc, "contexts")).(yaml.MapSlice)
		*findOrAddKey(doc, "contexts") = append(contexts, yaml.MapItem{Key: name, Value: context})
	})
}

// UseContext makes a context the current one.
func (c *Config) UseContext(name string) error {
	if _, err := c.FindContext(name); err != nil {
		return err
	}
	return c.editFile(func(doc *yaml.MapSlice) { *findOrAddKey(doc, "current") = name })
}

// findOrAddKey returns a pointer to the value of key in doc. It appends the key if it is missing.
func findOrAddKey(doc *yaml.MapSlice, key string) *any {
	i := slices.IndexFunc(*doc, func(item yaml.MapItem) bool { return yamlfile.CanonicalizeKey(fmt.Sprint(item.Key)) == key })
	if i < 0 {
		i, *doc = len(*doc), append(*doc, yaml.MapItem{Key: key})
	}
	return &(*doc)[i].Value
}

// editFile applies change to the config file, and preserves the order of keys and the comments.
func (c *Config) editFile(change func(*yaml.MapSlice)) error {
	doc, comments := yaml.MapSlice{}, yaml.CommentMap{}
	if c.file == nil || c.file.Root == nil {
		*findOrAddKey(&doc, "version") = Version
	} else if err := yaml.UnmarshalWithOptions(c.file.Text, &doc, yaml.UseOrderedMap(), yaml.CommentToMap(comments)); err != nil {
		slog.Debug("cannot parse the config for editing", "path", c.Path) // err may quote a line that has a password
		return fmt.Errorf("cannot parse %s for editing; make the change in a text editor", c.Path)
	}
	change(&doc)
	data, err := yaml.MarshalWithOptions(doc, yaml.WithComment(comments), yaml.IndentSequence(true))
	if err != nil {
		debuglog.IgnoreError("encode the config", err)
		return fmt.Errorf("cannot edit %s and keep its comments; make the change in a text editor", c.Path)
	}
	path := c.Path
	target, err := filepath.EvalSymlinks(path)
	debuglog.IgnoreError("resolve symbolic links in the config path", err)
	if err == nil {
		path = target
	}
	err = os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = disk.Replace(path, data)
	}
	if err != nil {
		return fmt.Errorf("cannot write the config: %w; name another file with --config", err)
	}
	return nil
}
