package tui

// confirmView asks a yes/no question. The default answer is no.
type confirmView struct {
	navigator
	prompt    string
	onConfirm func()
}

func (v *confirmView) isModal() bool { return true }

func (v *confirmView) keyBindings() []binding {
	return []binding{
		{keys: "y", help: "yes", handler: func() {
			v.popView()
			v.onConfirm()
		}},
		{keys: "n enter esc", help: "no", handler: v.popView},
	}
}

func (v *confirmView) render(width, _ int) []string {
	return append([]string{""}, wrapText("  ", v.prompt+" [y/N]", width, boldStyle)...)
}
