package tui

import (
	"github.com/charmbracelet/x/ansi"

	"github.com/spillway-mq/spillway/internal/text"
)

// pickerView is a menu. It closes when an item is selected.
type pickerView struct {
	navigator
	cursor listCursor
	title  string
	// placeholder is displayed while items is empty.
	placeholder string
	items       []pickerItem
}

type pickerItem struct {
	name, description string
	onSelect          func()
}

func (v *pickerView) keyBindings() []binding {
	if len(v.items) == 0 {
		return nil
	}
	return append(v.cursor.cursorBindings(len(v.items), nil), binding{keys: "enter", help: "select", handler: func() {
		v.popView()
		v.items[v.cursor.index].onSelect()
	}})
}

func (v *pickerView) render(width, height int) []string {
	lines := []string{renderTitle(v.title, width), ""}
	if len(v.items) == 0 {
		return append(lines, wrapText("  ", v.placeholder, width, faintStyle)...)
	}
	nameWidth := 0
	for _, item := range v.items {
		nameWidth = min(max(nameWidth, ansi.StringWidth(text.EscapeControlChars(item.name))), width/2)
	}
	from, to := v.cursor.scrollToSelection(len(v.items), height-len(lines))
	for i, item := range v.items[from:to] {
		isSelected := from+i == v.cursor.index
		name := highlightIfSelected(fitName(item.name, nameWidth), isSelected)
		lines = append(lines, renderPointer(isSelected)+name+"  "+faintStyle.Render(text.EscapeControlChars(item.description)))
	}
	return lines
}
