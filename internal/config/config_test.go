package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func readFixture(t *testing.T) string {
	data, err := os.ReadFile("testdata/v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func loadContent(t *testing.T, content string) (*Config, error) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, true)
}

func TestLoadVersion1InAnyEncodingAndCase(t *testing.T) {
	original := readFixture(t)
	mixedCase := strings.NewReplacer("max_rate", "Max-Rate", "protected: true", "PROTECTED: Yes", "10m", "10M").Replace(original)
	for _, content := range []string{original, "\ufeff" + strings.ReplaceAll(original, "\n", "\r\n\r\n"), mixedCase} {
		c, err := loadContent(t, content)
		if err != nil {
			t.Fatal(err)
		}
		dir := filepath.Dir(c.Path)
		prod, _ := c.FindContext(c.Current)
		expected := Context{Name: "prod", URL: URLs{"amqps://oncall@mq.example.com/shop"},
			API: URLs{"https://mq.example.com/rabbit", "https://mq2.example.com"}, PasswordCommand: Command{"pass", "show", "mq/prod"},
			CAFile: filepath.Join(dir, "ca.pem"), AuditCommand: Command{"logger", "-t", "spillway"}, Protected: true, RequireReason: true, MaxRate: 2000}
		if diff := cmp.Diff(expected, prod); diff != "" {
			t.Error(diff)
		}
		q := c.QueueSettings("orders/eu")
		if q.Budget != 800 || q.DrainWithin != Duration(10*time.Minute) || q.ScaleCommand[0] != filepath.Join(dir, "set-replicas") {
			t.Errorf("%+v", q)
		}
	}
}

func TestLoadErrorHasLineNumberAndNoPassword(t *testing.T) {
	for _, c := range []struct{ original, replacement, expectedPosition string }{
		{"read_only", "readonly", "line 9, column 5"},
		{"10m", "10", "line 15, column 19"},
		{"2000", "0", "line 12"},
		{"[pass, show, mq/prod]", "pass show", "line "},
		{"read_only: false", "Protected: false", "line "},
		{"oncall@mq.example.com/shop", "a:hunter2@h\n  \tx: [", "line "},
	} {
		_, err := loadContent(t, strings.Replace(readFixture(t), c.original, c.replacement, 1))
		if err == nil || !strings.Contains(err.Error(), c.expectedPosition) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: error is %v, expected one with %q and no password", c.replacement, err, c.expectedPosition)
		}
	}
}

func TestAddContextPreservesOtherEntriesAndComments(t *testing.T) {
	c, err := loadContent(t, readFixture(t))
	if err != nil {
		t.Fatal(err)
	}
	added := Context{URL: URLs{"amqp://a@b/"}, TokenCommand: Command{"get", "a: b"}, ReadOnly: true, MaxRate: 5}
	if err := c.AddContext("yes", added); err != nil {
		t.Fatal(err)
	}
	after, err := Load(c.Path, true)
	if err != nil {
		t.Fatal(err)
	}
	c.Contexts["yes"] = added
	diff := cmp.Diff([]any{c.Contexts, c.Queues, c.Current}, []any{after.Contexts, after.Queues, after.Current})
	if diff != "" || !strings.Contains(string(after.file.Text), "# the one that matters") {
		t.Errorf("%s\n%s", diff, after.file.Text)
	}
}
