package app

import (
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/config"
)

func TestSplitURLsKeepsCommaInPassword(t *testing.T) {
	expected := []string{"amqp://user:a,b@localhost:1", "amqps://localhost:2"}
	if actual := SplitURLs(strings.Join(expected, ", ")); !slices.Equal(actual, expected) {
		t.Errorf("URLs are %q, expected %q", actual, expected)
	}
}

func TestCloseReleasesHooksOfDerivedEnvsOnly(t *testing.T) {
	flags := ConnectionFlags{IgnoreUserConfig: true, StateDirectory: t.TempDir()}
	env, unrelated := NewEnv(flags), NewEnv(flags)
	_, err := env.WithContext("other").openContextLog(config.Context{AuditCommand: config.Command{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	unrelated.Close()
	if count := len(env.hooks.items); count != 1 {
		t.Fatalf("%d hooks before Close, expected 1", count)
	}
	env.Close()
	if count := len(env.hooks.items); count != 0 {
		t.Errorf("%d hooks after Close, expected 0", count)
	}
}
