// Package runbooks parses, validates and executes runbooks. A step is one operation with its flags as keys, so a new command or flag
// needs no change here.
package runbooks

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// Version is the newest runbook format that this release reads.
const Version = "1"

// Runbook is a parsed and validated runbook.
type Runbook struct {
	Name        string  `json:"name"`
	Description string  `json:"description"`
	Params      []Param `json:"params"`

	steps     []*step
	file      *yamlfile.File
	names     expression.VariableTypes
	isBuiltIn bool
}

// Param is a runbook parameter. It is required if Default is nil.
type Param struct {
	Name        string  `json:"name"`
	Default     *string `json:"default"`
	Description string  `json:"description"`

	secret *bool // nil if secretNamePattern decides
}

// These limits bound the validation time, because each expression is compiled against every parameter.
const (
	maxParamCount      = 200
	maxExpressionCount = 5000
)

// maxReportedErrors keeps the output short for a file that is not a runbook.
const maxReportedErrors = 20

// These limits, in characters, truncate text that is shown to the operator.
const (
	maxCommandColumnWidth = 100
	maxQuotedSourceLength = 200
	maxShownOutputLength  = 4000
)

//go:embed builtin/*.yaml builtin/v*/*.yaml
var builtInFiles embed.FS

func listBuiltInNames() (names []string) {
	entries, err := fs.ReadDir(builtInFiles, "builtin")
	debuglog.IgnoreError("list built-in runbooks", err)
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
		}
	}
	return names
}

var loadBuiltInOnce = sync.OnceValue(func() (books []*Runbook) {
	for _, name := range listBuiltInNames() {
		book, err := Load(name)
		debuglog.IgnoreError("load built-in runbook", err) // TestAllBuiltInRunbooksLoad covers this
		if err == nil {
			books = append(books, book)
		}
	}
	return books
})

// ListBuiltIn returns the runbooks that are embedded in the binary.
func ListBuiltIn() []*Runbook { return loadBuiltInOnce() }

// Load reads a built-in runbook by name, or a file by path, and validates its nested runbooks.
func Load(name string) (*Runbook, error) {
	book, err := loadFile(name)
	if err != nil {
		return nil, err
	}
	return book, book.checkNesting(name, rejectVersion1Params)
}

func isExistingRunbook(name string) bool {
	_, err := os.Stat(name)
	return err == nil || slices.Contains(listBuiltInNames(), name)
}

func loadFile(name string) (*Runbook, error) {
	if slices.Contains(listBuiltInNames(), name) {
		return loadBuiltIn(name)
	}
	if _, err := os.Stat(name); err != nil && !strings.ContainsAny(name, `./\`) {
		return nil, fmt.Errorf("no runbook %q; %s", name, text.SuggestName(name, listBuiltInNames(), ""))
	}
	file, err := disk.Open("runbook", name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Read(name, file)
}

func loadBuiltIn(name string) (*Runbook, error) {
	source, err := builtInFiles.ReadFile("builtin/" + name + ".yaml")
	if err != nil {
		return nil, err
	}
	book, err := Read(name, bytes.NewReader(source))
	if err != nil {
		return nil, err
	}
	book.isBuiltIn = true
	return book, nil
}

// bindParams returns the value of every parameter, from given or from its default.
func (b *Runbook) bindParams(given map[string]string) (map[string]expression.Value, error) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if b.findParam(name) == nil {
			return nil, b.newUnknownParamError(name)
		}
	}
	values := map[string]expression.Value{}
	for _, param := range b.Params {
		value, isGiven := given[param.Name]
		if !isGiven && param.Default == nil {
			return nil, fmt.Errorf("runbook %s requires the parameter %s; add --set %s=VALUE", b.Name, param.Name, param.Name)
		}
		if !isGiven {
			value = *param.Default
		}
		values[param.Name] = parseParamValue(value)
	}
	return values, nil
}

// parseParamValue returns a number or a boolean only if formatting it gives source again, so 007 stays a string.
func parseParamValue(source string) expression.Value {
	value, err := expression.FromJSON([]byte(source))
	if err != nil || expression.Format(value) != source || strings.ContainsAny(source, `[{"`) {
		return source
	}
	return value
}
