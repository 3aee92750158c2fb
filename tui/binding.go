package tui

import (
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/x/ansi"
)

// pinnedBindingCount is the number of trailing bindings that the footer always shows, so that help stays visible.
const pinnedBindingCount = 2

// binding maps keys to a handler. The footer and the help view are generated from bindings.
type binding struct {
	// keys is a space-separated list. The footer shows the first key.
	keys string
	// help is "label" or "label: details". The footer shows only the label.
	help    string
	handler func()
	// isAction marks a binding that leads to a change on the broker. It is disabled in a read-only context and during playback.
	isAction bool
	// isHidden omits the binding from the footer.
	isHidden bool
}

func (b binding) matchesKey(msg tea.KeyMsg) bool {
	key := msg.String()
	if msg.Type == tea.KeySpace {
		key = "space"
	}
	return slices.Contains(strings.Fields(b.keys), key)
}

func matchesAnyBinding(bindings []binding, msg tea.KeyMsg) bool {
	return slices.ContainsFunc(bindings, func(b binding) bool { return b.matchesKey(msg) })
}

var arrowSymbols = map[string]string{"up": "↑", "down": "↓", "left": "←", "right": "→"}

// formatKeys returns the binding's keys as they are displayed.
func (b binding) formatKeys() []string {
	keys := strings.Fields(b.keys)
	for i, key := range keys {
		if symbol, isArrow := arrowSymbols[key]; isArrow {
			keys[i] = symbol
		}
	}
	return keys
}

// renderFooter returns as many bindings as fit in width.
func renderFooter(bindings []binding, width int) string {
	var parts []string
	for _, b := range bindings {
		if !b.isHidden {
			label, _, _ := strings.Cut(b.help, ":")
			parts = append(parts, keyStyle.Render(b.formatKeys()[0])+" "+label)
		}
	}
	for len(parts) > pinnedBindingCount && ansi.StringWidth(strings.Join(parts, "  ")) >= width {
		parts = slices.Delete(parts, len(parts)-pinnedBindingCount-1, len(parts)-pinnedBindingCount)
	}
	return " " + strings.Join(parts, "  ")
}
