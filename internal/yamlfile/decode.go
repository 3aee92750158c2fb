package yamlfile

import (
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
)

// Decode decodes the document into target. An unknown key is an error that suggests a similar key.
func Decode[T any](f *File, target *T) error {
	if f.Root == nil {
		return nil
	}
	if err := f.validateNode(f.Root, reflect.TypeFor[T]()); err != nil {
		return err
	}
	if err := yaml.NodeToValue(f.Root, target); err != nil {
		return f.wrapParseError(err)
	}
	return nil
}

// validateNode validates node against targetType, and rewrites the keys of structs to their canonical form.
func (f *File) validateNode(node ast.Node, targetType reflect.Type) error {
	if anchor, ok := node.(*ast.AnchorNode); ok {
		node = anchor.Value
	}
	if node.Type() == ast.AliasType || node.Type() == ast.NullType {
		return nil
	}
	if custom, ok := reflect.New(targetType).Interface().(yaml.NodeUnmarshaler); ok {
		if err := custom.UnmarshalYAML(node); err != nil {
			return f.NewErrorAt(node, "%v", err)
		}
		return nil
	}
	if list, ok := node.(*ast.SequenceNode); ok && targetType.Kind() == reflect.Slice {
		for _, item := range list.Values {
			if err := f.validateNode(item, targetType.Elem()); err != nil {
				return err
			}
		}
	}
	if targetType.Kind() != reflect.Struct && targetType.Kind() != reflect.Map {
		return nil
	}
	return f.validateMapping(node, targetType)
}

func (f *File) validateMapping(node ast.Node, targetType reflect.Type) error {
	entries, err := f.ListEntries(node)
	if err != nil {
		return err
	}
	seenKeys := map[string]bool{}
	for _, entry := range entries {
		valueType := targetType // a merge key (<<) has the type of the enclosing struct
		if targetType.Kind() == reflect.Map {
			valueType = targetType.Elem()
		} else if key, ok := entry.Key.(*ast.StringNode); ok {
			key.Value = CanonicalizeKey(key.Value)
			fieldType, knownKeys := findFieldType(targetType, key.Value)
			if fieldType == nil {
				return f.NewUnknownKeyError(entry, "key", knownKeys)
			}
			if seenKeys[key.Value] {
				return f.NewErrorAt(key, "duplicate key %s; remove one", key.Value)
			}
			seenKeys[key.Value] = true
			valueType = fieldType
		}
		if err := f.validateNode(entry.Value, valueType); err != nil {
			return err
		}
	}
	return nil
}

// findFieldType returns the type of the field whose yaml tag is key. If there is none, it returns nil and the valid keys.
func findFieldType(structType reflect.Type, key string) (fieldType reflect.Type, knownKeys []string) {
	for field := range structType.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if name == key {
			return field.Type, nil
		}
		if name != "-" && name != "" {
			knownKeys = append(knownKeys, name)
		}
	}
	return nil, knownKeys
}
