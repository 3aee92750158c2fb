package tui

import "strings"

// helpView lists key bindings.
type helpView struct {
	viewport viewport
	lines    []string
}

func newHelpView(bindings []binding) *helpView {
	const keysWidth = 16
	var lines []string
	for _, b := range bindings {
		lines = append(lines, " "+keyStyle.Render(fitWidth(strings.Join(b.formatKeys(), " "), keysWidth))+b.help)
	}
	return &helpView{lines: append(lines, "", faintStyle.Render(" Every action shows its plan and asks for confirmation before it runs."))}
}

func (v *helpView) keyBindings() []binding { return v.viewport.scrollBindings() }

func (v *helpView) render(width, height int) []string {
	return append([]string{renderTitle("Keys", width)}, v.viewport.renderLines(wrapStyledLines(v.lines, width), height-1)...)
}
