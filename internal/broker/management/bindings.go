package management

import (
	"slices"
	"strings"
)

// RoutesByKey reports whether the exchange routes by its bindings' keys alone, so that MatchBindings is exact.
func (x Exchange) RoutesByKey() bool {
	return x.Type == "direct" || x.Type == "topic" || x.Type == "fanout"
}

// MatchBindings returns the bindings that a message with any of the keys follows.
// If RoutesByKey is false, it returns all bindings.
func (x Exchange) MatchBindings(keys ...string) []Binding {
	var matches []Binding
	for _, b := range x.Bindings {
		if slices.ContainsFunc(keys, func(key string) bool { return KeyMatches(x.Type, b.Key, key) }) {
			matches = append(matches, b)
		}
	}
	return matches
}

// KeyMatches reports whether a binding of an exchange of the given type can match the routing key.
func KeyMatches(exchangeType, binding, key string) bool {
	switch exchangeType {
	case "direct":
		return binding == key
	case "topic":
		return matchesTopicPattern(splitTopicWords(binding), splitTopicWords(key))
	}
	return true
}

func splitTopicWords(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// matchesTopicPattern backtracks only to the latest #, so a pattern with many of them does not take exponential time.
func matchesTopicPattern(pattern, key []string) bool {
	patternIndex, keyIndex, wildcardIndex, resumeIndex := 0, 0, -1, 0
	for keyIndex < len(key) {
		switch {
		case patternIndex < len(pattern) && pattern[patternIndex] == "#":
			wildcardIndex, resumeIndex = patternIndex, keyIndex
			patternIndex++
		case patternIndex < len(pattern) && (pattern[patternIndex] == "*" || pattern[patternIndex] == key[keyIndex]):
			patternIndex++
			keyIndex++
		case wildcardIndex >= 0:
			resumeIndex++
			patternIndex, keyIndex = wildcardIndex+1, resumeIndex
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[patternIndex:], func(w string) bool { return w != "#" })
}
