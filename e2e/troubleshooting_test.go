package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// The page is searched by error text, so each quoted text must still be in the source.
func TestTroubleshootingPageQuotesExistingErrors(t *testing.T) {
	t.Parallel()
	var source strings.Builder
	brokertest.RequireNoError(t, filepath.WalkDir("../internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		content, err := os.ReadFile(path)
		source.Write(content)
		return err
	}))
	page, err := os.ReadFile("../docs/troubleshooting.md")
	brokertest.RequireNoError(t, err)
	for _, firstCell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(string(page), -1) {
		for _, quoted := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(firstCell, -1) {
			if !strings.Contains(source.String(), quoted[1]) {
				t.Errorf("no error contains %q", quoted[1])
			}
		}
	}
}
