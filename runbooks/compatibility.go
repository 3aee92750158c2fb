package runbooks

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"slices"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// supersededPattern matches the directories of the built-in runbooks' earlier texts. A saved plan holds the digest of
// its runbook's text, so these files must not change.
const supersededPattern = "builtin/v*/"

// renamedParams maps each version 1 parameter name of the built-in runbooks to its current name.
var renamedParams = map[string]string{"patience": "timeout"}

func computeDigest(source []byte) string { return fmt.Sprintf("%x", sha256.Sum256(source)) }

// loadApprovedRunbook loads the runbook that a saved plan names. If digest is that of an earlier text of a
// built-in runbook, it returns that text, so that the run executes exactly what was approved.
func loadApprovedRunbook(name, digest string) (*Runbook, error) {
	if slices.Contains(listBuiltInNames(), name) {
		paths, err := fs.Glob(builtInFiles, supersededPattern+name+".yaml")
		debuglog.IgnoreError("list the earlier texts of a runbook", err)
		for _, path := range paths {
			source, err := builtInFiles.ReadFile(path)
			debuglog.IgnoreError("read an earlier text of a runbook", err)
			if err == nil && computeDigest(source) == digest {
				return Read(name, bytes.NewReader(source))
			}
		}
	}
	book, err := loadFile(name)
	if err != nil {
		return nil, err
	}
	return book, book.checkNesting(name, acceptVersion1Params)
}

// findRenamedParam returns the current name of a version 1 parameter of a built-in runbook, or "".
func (b *Runbook) findRenamedParam(oldName string) string {
	newName := renamedParams[oldName]
	if !b.isBuiltIn || b.findParam(newName) == nil {
		return ""
	}
	return newName
}

// upgradeParamNames replaces the version 1 names in params with the current names.
func (b *Runbook) upgradeParamNames(params map[string]string) {
	for oldName := range renamedParams {
		value, isSet := params[oldName]
		newName := b.findRenamedParam(oldName)
		if isSet && newName != "" {
			params[newName] = value
			delete(params, oldName)
		}
	}
}

// unknownParamError reports a parameter that the runbook does not declare.
type unknownParamError struct {
	runbook, name string
	newName       string // set if the parameter was renamed
	knownNames    []string
}

func (b *Runbook) newUnknownParamError(name string) error {
	err := &unknownParamError{runbook: b.Name, name: name, newName: b.findRenamedParam(name)}
	for _, param := range b.Params {
		err.knownNames = append(err.knownNames, param.Name)
	}
	return err
}

func (e *unknownParamError) Error() string {
	if e.newName != "" {
		return fmt.Sprintf("parameter %q of runbook %s was renamed to %q; use --set %s=VALUE", e.name, e.runbook, e.newName, e.newName)
	}
	return fmt.Sprintf("runbook %s has no parameter %q; %s", e.runbook, e.name, text.SuggestName(e.name, e.knownNames, "it has no parameters"))
}
