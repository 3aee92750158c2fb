package tui

import "math"

// listCursor is the selection and the scroll offset of a list.
type listCursor struct{ index, offset, pageSize int }

// cursorBindings returns the bindings that move the selection within rowCount rows. onMove, if not nil, is called after each move.
func (c *listCursor) cursorBindings(rowCount int, onMove func()) []binding {
	return append(c.rowBindings(rowCount, onMove), c.pageBindings(rowCount, onMove)...)
}

func (c *listCursor) rowBindings(rowCount int, onMove func()) []binding {
	return []binding{
		c.newMoveBinding("j down", "down", 1, rowCount, onMove),
		c.newMoveBinding("k up", "up", -1, rowCount, onMove),
		c.newMoveBinding("g home", "top", -c.index, rowCount, onMove),
		c.newMoveBinding("G end", "bottom", rowCount, rowCount, onMove),
	}
}

func (c *listCursor) pageBindings(rowCount int, onMove func()) []binding {
	return []binding{
		c.newMoveBinding("pgdown ctrl+d", "page down", c.pageSize, rowCount, onMove),
		c.newMoveBinding("pgup ctrl+u", "page up", -c.pageSize, rowCount, onMove),
	}
}

func (c *listCursor) newMoveBinding(keys, help string, delta, rowCount int, onMove func()) binding {
	return binding{keys: keys, help: help, isHidden: true, handler: func() {
		c.index = max(0, min(c.index+delta, rowCount-1))
		if onMove != nil {
			onMove()
		}
	}}
}

// scrollToSelection adjusts the offset so that the selection is visible, and returns the visible rows as the range [from, to).
func (c *listCursor) scrollToSelection(rowCount, height int) (from, to int) {
	c.pageSize = max(height, 1)
	c.index = max(0, min(c.index, rowCount-1))
	c.offset = max(0, min(c.offset, c.index, rowCount-c.pageSize), c.index-c.pageSize+1)
	return c.offset, min(rowCount, c.offset+c.pageSize)
}

// viewport is the scroll position in a text. position.index is the first visible line.
type viewport struct {
	position        listCursor
	hiddenLineCount int
}

func (v *viewport) scrollBindings() []binding {
	return v.position.cursorBindings(v.hiddenLineCount+1, nil)
}

func (v *viewport) pageBindings() []binding { return v.position.pageBindings(v.hiddenLineCount+1, nil) }

func (v *viewport) scrollToTop() { v.position.index = 0 }

// scrollToBottom sets an index past the end, which renderLines clamps.
func (v *viewport) scrollToBottom() { v.position.index = math.MaxInt32 }

// renderLines returns the visible part of lines, padded to height.
func (v *viewport) renderLines(lines []string, height int) []string {
	v.position.pageSize = max(height-1, 1) // The last line may be the scroll indicator.
	v.hiddenLineCount = max(0, len(lines)-max(height, 0))
	v.position.index = min(v.position.index, v.hiddenLineCount)
	visible := fitHeight(lines[v.position.index:], height)
	if v.position.index < v.hiddenLineCount && height > 1 {
		visible = append(visible[:height-1:height-1], faintStyle.Render("  ↓ more"))
	}
	return visible
}
