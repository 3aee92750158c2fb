package runbooks

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/spillway-mq/spillway/internal/commands"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
)

// stepsVariable holds the results of earlier steps, by id.
const stepsVariable = "steps"

// checkReferences validates the fields that program reads from earlier steps, and adds those steps to s.dependencyIDs.
func (r *parser) checkReferences(s *step, node ast.Node, program *expression.Program) {
	for _, path := range program.ListPaths(stepsVariable) {
		id := path[0]
		if id == expression.AnyElement {
			continue
		}
		s.dependencyIDs = append(s.dependencyIDs, id)
		earlier := r.stepsByID[id]
		if earlier == nil {
			r.addErrorAt(node, "no earlier step has the id %q; %s", id, text.SuggestName(id, slices.Sorted(maps.Keys(r.stepsByID)), "give that step an id"))
			continue
		}
		err := checkResultPath(earlier, path[1:])
		if err != nil {
			r.addErrorAt(node, "in the result of step %s, %v", id, err)
		}
	}
}

// checkResultPath returns an error if the JSON result of s can never have path.
func checkResultPath(s *step, path []string) error {
	resultType := reflect.TypeFor[struct{}]()
	switch {
	case s.kind == "": // the parser has already reported this step
		return nil
	case s.kind == runKind:
		resultType = reflect.TypeFor[programResult]()
	case s.op != nil && !s.isNested():
		resultType = commands.ResultType(s.op)
	}
	if resultType == nil {
		return nil
	}
	fields := listJSONFields(resultType)
	fields["ok"] = reflect.TypeFor[bool]()
	return checkFieldPath(fields, path)
}

func checkFieldPath(fields map[string]reflect.Type, path []string) error {
	if len(path) == 0 || path[0] == expression.AnyElement {
		return nil
	}
	fieldType := fields[path[0]]
	if fieldType == nil {
		return fmt.Errorf("there is no field %q; %s", path[0], text.SuggestName(path[0], slices.Sorted(maps.Keys(fields)), "remove it"))
	}
	return checkTypePath(fieldType, path[1:])
}

func checkTypePath(t reflect.Type, path []string) error {
	// The fields of an interface, or of a type with its own encoding, are known only at run time.
	if len(path) == 0 || t.Kind() == reflect.Interface || t.Implements(reflect.TypeFor[json.Marshaler]()) {
		return nil
	}
	switch t.Kind() {
	case reflect.Pointer:
		return checkTypePath(t.Elem(), path)
	case reflect.Struct:
		return checkFieldPath(listJSONFields(t), path)
	case reflect.Map:
		return checkTypePath(t.Elem(), path[1:])
	case reflect.Slice, reflect.Array:
		if path[0] != expression.AnyElement {
			return fmt.Errorf("a list has no field %q; index the list first, as in [0].%s", path[0], path[0])
		}
		return checkTypePath(t.Elem(), path[1:])
	}
	return fmt.Errorf("a single value has no field %q; remove it", path[0])
}

// listJSONFields returns a struct's fields by their JSON names, including those of embedded structs.
func listJSONFields(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && !field.Anonymous {
			name = field.Name
		}
		if field.IsExported() && name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}
