package management

import (
	"testing"
)

func TestTopicBindingMatchesWildcards(t *testing.T) {
	for _, test := range []struct {
		binding, key string
		expected     bool
	}{
		{"#", "", true}, {"*", "", false}, {"a.*", "a.b", true}, {"a.*", "a.b.c", false},
		{"a.#", "a", true}, {"#.b.#.d", "a.b.c.b.d", true}, {"#.b", "a.b.c", false},
	} {
		if KeyMatches("topic", test.binding, test.key) != test.expected {
			t.Errorf("binding %q and key %q: expected %v", test.binding, test.key, test.expected)
		}
	}
}
