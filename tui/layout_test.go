package tui

import (
	"slices"
	"testing"
)

func TestWrapAtSpacesKeepsFlagsIntact(t *testing.T) {
	actual, expected := wrapAtSpaces("replay dlq --limit 2 worker-1", 14), []string{"replay dlq", "--limit 2", "worker-1"}
	if !slices.Equal(actual, expected) {
		t.Errorf("lines = %q, expected %q", actual, expected)
	}
}
