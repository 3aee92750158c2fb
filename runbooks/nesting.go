package runbooks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/operation"
)

const (
	// maxNestingDepth stops a recursion that validation cannot detect, because a parameter names the runbook.
	maxNestingDepth = 4
	// maxNestedRuns bounds the total number of nested runs, which can grow exponentially with the depth.
	maxNestedRuns = 500
)

// errNestingLimit stops the whole run, regardless of the step's on_failure.
var errNestingLimit = errors.New("nested runbooks exceed the limit")

func (s *step) isNested() bool { return s.kind == newRunOperation().Name() }

// listNestedSteps returns the steps that run a runbook, including those under on_failure.
func listNestedSteps(steps []*step) []*step {
	var nested []*step
	for _, s := range steps {
		if s.isNested() {
			nested = append(nested, s)
		}
		nested = append(nested, listNestedSteps(s.failureSteps)...)
	}
	return nested
}

// findRunbookName returns the runbook that s runs, or "" if a parameter chooses it.
func (s *step) findRunbookName() string {
	for _, flag := range s.flags {
		if flag.key == "runbook" {
			name, _ := flag.value.literalText()
			return name
		}
	}
	return ""
}

// nestingChecker validates the nested runbooks that are named by a literal.
type nestingChecker struct {
	// checked holds each validated runbook, by the name that loaded it.
	checked     map[string]*Runbook
	paramPolicy version1ParamPolicy
}

// version1ParamPolicy says whether a step may pass a version 1 parameter name to a built-in runbook.
// A resumed run and a saved plan may, because their text cannot be edited.
type version1ParamPolicy bool

const (
	acceptVersion1Params version1ParamPolicy = true
	rejectVersion1Params version1ParamPolicy = false
)

// checkNesting rejects recursion and unknown parameters in nested runbooks. name is the name or path that loaded b.
func (b *Runbook) checkNesting(name string, paramPolicy version1ParamPolicy) error {
	return nestingChecker{map[string]*Runbook{}, paramPolicy}.checkRunbook(b, []string{name})
}

func (c nestingChecker) checkRunbook(book *Runbook, callers []string) error {
	for _, s := range listNestedSteps(book.steps) {
		name := s.findRunbookName()
		chain := append(slices.Clone(callers), name)
		switch {
		case name == "":
			continue
		case slices.Contains(callers, name):
			return book.file.NewErrorAt(s.node, "a runbook runs itself (%s); remove this step", strings.Join(chain, " > "))
		case len(callers) > maxNestingDepth:
			return book.file.NewErrorAt(s.node, "%v of %d levels (%s); inline one of them", errNestingLimit, maxNestingDepth, strings.Join(chain, " > "))
		}
		nested, err := c.loadRunbook(chain)
		if err == nil && nested != nil {
			err = c.checkNestedParams(book, s, nested)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// loadRunbook loads and checks the last runbook of chain. It returns nil for a file that does not exist,
// since an earlier step may create it.
func (c nestingChecker) loadRunbook(chain []string) (*Runbook, error) {
	name := chain[len(chain)-1]
	if c.checked[name] != nil || !isExistingRunbook(name) {
		return c.checked[name], nil
	}
	book, err := loadFile(name)
	if err != nil {
		return nil, err
	}
	c.checked[name] = book
	return book, c.checkRunbook(book, chain)
}

// checkNestedParams checks the parameters that step s of caller sets. A parameter that is passed to a secret becomes a secret.
func (c nestingChecker) checkNestedParams(caller *Runbook, s *step, nested *Runbook) error {
	for _, flag := range s.flags {
		if flag.key != "set" || len(flag.value.parts) == 0 {
			continue
		}
		name, _, isLiteral := strings.Cut(flag.value.parts[0].text, "=")
		if !isLiteral {
			continue
		}
		isAcceptedOldName := c.paramPolicy == acceptVersion1Params && nested.findRenamedParam(name) != ""
		if nested.findParam(name) == nil && !isAcceptedOldName {
			return caller.file.NewErrorAt(s.node, "%v", nested.newUnknownParamError(name))
		}
		if nested.isSecret(name) {
			for _, program := range flag.value.listPrograms() {
				caller.markSecret(program)
			}
		}
	}
	return nil
}

func (r *runner) runNested(ctx context.Context, call *operation.Call, stepScope *scope, path string) error {
	r.nestedRunCount++
	if stepScope.depth >= maxNestingDepth {
		return fmt.Errorf("%w of %d levels; check whether one runs itself", errNestingLimit, maxNestingDepth)
	}
	if r.nestedRunCount > maxNestedRuns {
		return fmt.Errorf("%w of %d runs; split the work into several runs", errNestingLimit, maxNestedRuns)
	}
	book, err := loadFile(strings.Join(call.Values("runbook"), ""))
	if err != nil {
		return err
	}
	given := parseAssignments(call.Values("set"))
	if r.paramPolicy == acceptVersion1Params {
		book.upgradeParamNames(given)
	}
	params, err := book.bindParams(given)
	if err != nil {
		return err
	}
	return r.runSteps(ctx, book.steps, newScope(params, stepScope.depth+1), path+"/")
}
