package e2e

import (
	"fmt"
	"html"
	"image/color"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	// chartFillDelay is the time that the demo needs to fill the charts with history.
	chartFillDelay = 50 * time.Second
	// The size of a terminal cell and the margin of a screenshot, in pixels.
	cellWidthPixels, cellHeightPixels, marginPixels = 9, 18, 12
)

// screenPage is an HTML file that contains a screen of width×height cells.
type screenPage struct {
	path          string
	width, height int
}

// TestGenerateScreenshots opens each view in the demo and saves it as PNG files, for the documentation. `make pictures` runs it.
func TestGenerateScreenshots(t *testing.T) {
	outputDirectory := os.Getenv("SPILLWAY_PICTURES")
	if outputDirectory == "" {
		t.Skip("set SPILLWAY_PICTURES to an output directory")
	}
	brokertest.RequireNoError(t, os.MkdirAll(outputDirectory, 0o755))
	u := newOfflineClient(t).withEnv("HOME="+os.Getenv("HOME"), "SPILLWAY_ACTOR=ana")
	term := u.openTerminal(80, 24, "demo").waitForText("SURGE", "STALLED", "SLOW")
	var pages []screenPage
	captureScreen := func(name string) {
		for _, size := range [][2]int{{200, 60}, {124, 32}, {80, 24}} {
			page := screenPage{filepath.Join(outputDirectory, fmt.Sprintf("%s-%dx%d.html", name, size[0], size[1])), size[0], size[1]}
			term.resizeScreen(page.width, page.height)
			term.sleepFor(redrawDelay)
			// About half of the smallest screenshots use a light theme, to check the colors on both backgrounds.
			term.writeScreenHTML(page.path, page.width == 80 && len(name)%2 == 0)
			pages = append(pages, page)
		}
	}
	openQueue := func(queue string) { term.pressKeys("/", queue, enter, enter) }
	returnToOverview := func() { term.pressKeys(esc, esc, esc, esc, esc) }
	term.sleepFor(chartFillDelay)
	term.pressKeys("j")
	captureScreen("overview")
	openQueue("orders")
	captureScreen("queue")
	term.pressKeys(enter).waitForText("[y/N]")
	captureScreen("plan")
	term.pressKeys("y").waitForText("now have a prefetch").pressKeys(esc).waitForText("▲prefetch")
	captureScreen("recovered")
	term.pressKeys("a")
	captureScreen("actions")
	returnToOverview()
	openQueue("dlq")
	term.pressKeys("i").waitForText("rejected")
	captureScreen("inspect")
	term.pressKeys(enter).waitForText("Message 1")
	captureScreen("message")
	term.pressKeys("r", "20")
	captureScreen("form")
	term.pressKeys(enter).waitForText("[y/N]").pressKeys("y").waitForText("moved")
	captureScreen("job")
	returnToOverview()
	term.pressKeys("L")
	captureScreen("timeline")
	term.pressKeys("?")
	captureScreen("help")
	term.pressKeys("q", "y").waitForExit(0)

	for _, page := range pages {
		convertPageToPNG(t, page)
	}
}

// convertPageToPNG replaces the HTML file of page with a PNG file that Chromium renders.
func convertPageToPNG(t *testing.T, page screenPage) {
	args := []string{
		"--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-quic", "--hide-scrollbars", "--user-data-dir=" + t.TempDir(),
		fmt.Sprintf("--window-size=%d,%d", page.width*cellWidthPixels+2*marginPixels, page.height*cellHeightPixels+2*marginPixels),
		"--screenshot=" + strings.TrimSuffix(page.path, "html") + "png", "file://" + page.path,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	output, err := exec.CommandContext(t.Context(), "chromium", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("chromium failed to render %s: %v: %s", page.path, err, output)
	}
	brokertest.RequireNoError(t, os.Remove(page.path))
}

func formatCSSColor(c color.Color, fallback string) string {
	if c == nil {
		return fallback
	}
	r, g, b, _ := c.RGBA()
	return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
}

// writeScreenHTML writes the screen to path, with one absolutely positioned element for each cell.
func (term *terminal) writeScreenHTML(path string, isLightTheme bool) {
	term.mu.Lock()
	defer term.mu.Unlock()
	defaultForeground, defaultBackground := "#d8dee9", "#16191f"
	if isLightTheme {
		defaultForeground, defaultBackground = "#1c2330", "#ffffff"
	}
	var page strings.Builder
	fmt.Fprintf(&page, `<meta charset="utf-8"><body style="margin:0;background:%s;font:15px/%dpx 'DejaVu Sans Mono',monospace">`,
		defaultBackground, cellHeightPixels)
	fmt.Fprintf(&page, `<style>i{position:absolute;height:%dpx;font-style:normal;white-space:pre}</style>`, cellHeightPixels)
	const boldAttribute, reverseAttribute = 1, 1 << 5
	for y := range term.screen.Height() {
		for x := range term.screen.Width() {
			cell := term.screen.CellAt(x, y)
			if cell == nil || cell.Width == 0 {
				continue
			}
			foreground, background := formatCSSColor(cell.Style.Fg, defaultForeground), formatCSSColor(cell.Style.Bg, defaultBackground)
			if cell.Style.Attrs&reverseAttribute != 0 {
				foreground, background = background, foreground
			}
			fontWeight := "normal"
			if cell.Style.Attrs&boldAttribute != 0 {
				fontWeight = "bold"
			}
			if cell.Content != " " || background != defaultBackground {
				fmt.Fprintf(&page, `<i style="left:%dpx;top:%dpx;width:%dpx;color:%s;background:%s;font-weight:%s">%s</i>`,
					marginPixels+cellWidthPixels*x, marginPixels+cellHeightPixels*y, cellWidthPixels*cell.Width,
					foreground, background, fontWeight, html.EscapeString(cell.Content))
			}
		}
	}
	brokertest.RequireNoError(term.T, os.WriteFile(path, []byte(page.String()), 0o600))
}
