package tui

import (
	"slices"
	"strings"

	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"
	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/operation"
)

// Widths in terminal cells.
const (
	formLabelWidth = 13
	maxFormWidth   = 100
	// formPaddingWidth is the pointer, the brackets, the text cursor and the right margin.
	formPaddingWidth = 7
)

// cliOnlyFlags are omitted from forms, because the TUI always shows the plan and asks for confirmation.
var cliOnlyFlags = []string{"dry-run", "yes", "save-plan", "plan"}

// multiFieldFlags are the repeatable flags whose values often contain commas. Each value has its own field.
var multiFieldFlags = []string{"edit", "connection"}

// formView edits the flags of a call. It is generated from the flag set, so a new flag needs no change here.
type formView struct {
	viewContext
	cursor        listCursor
	vhost, title  string
	baseCall      *operation.Call
	fields        []*formField
	validationErr error
}

type formField struct {
	flag  *pflag.Flag
	input textinput.Model
	// initialText is the escaped form of initialValues. While the input equals it, the field submits initialValues.
	initialText   string
	initialValues []string
}

func newFormField(flag *pflag.Flag, values ...string) *formField {
	input := newTextInput(strings.Join(values, ", "))
	return &formField{flag, input, input.Value(), values}
}

func (f *formField) isMultiField() bool { return slices.Contains(multiFieldFlags, f.flag.Name) }

// parseValues returns the flag values that the field submits.
func (f *formField) parseValues() []string {
	if f.input.Value() == f.initialText {
		return f.initialValues
	}
	values := []string{f.input.Value()}
	if operation.IsRepeatable(f.flag) && !f.isMultiField() {
		values = strings.Split(values[0], ",")
	}
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

func (f *formField) isCheckbox() bool { return f.flag.NoOptDefVal != "" }

func (f *formField) isChecked() bool { return f.input.Value() == "true" }

func (f *formField) toggleCheckbox() {
	if f.isChecked() {
		f.input.SetValue("")
	} else {
		f.input.SetValue("true")
	}
}

func (f *formField) renderValue(width int) string {
	switch {
	case !f.isCheckbox():
		f.input.Width = width
		return faintStyle.Render("[") + fitWidth(f.input.View(), width+1) + faintStyle.Render("]")
	case f.isChecked():
		return "[x] yes"
	}
	return "[ ] no"
}

func (f *formField) formatUsage() string {
	switch {
	case f.isCheckbox():
		return f.flag.Usage + " (space toggles)"
	case operation.IsRepeatable(f.flag) && !f.isMultiField():
		return f.flag.Usage + " (comma-separated)"
	}
	return f.flag.Usage
}

// newFormView returns a form with a field for each of keys and for --reason.
func newFormView(context viewContext, vhost, title string, baseCall *operation.Call, keys []string) *formView {
	v := &formView{viewContext: context, vhost: vhost, title: title, baseCall: baseCall}
	v.addFields(append(keys, "reason"))
	v.updateFocus()
	return v
}

// findField returns the field of the flag key, or nil.
func (v *formView) findField(key string) *formField {
	for _, field := range v.fields {
		if field.flag.Name == key {
			return field
		}
	}
	return nil
}

func (v *formView) addFields(keys []string) {
	for _, key := range keys {
		flag := v.baseCall.Flags.Lookup(key)
		if flag == nil || slices.Contains(cliOnlyFlags, key) || v.findField(key) != nil {
			continue
		}
		values := v.baseCall.Values(key)
		if len(values) == 0 || !slices.Contains(multiFieldFlags, key) {
			v.fields = append(v.fields, newFormField(flag, values...))
			continue
		}
		for _, value := range values {
			v.fields = append(v.fields, newFormField(flag, value))
		}
	}
}

// repeatField inserts an empty field for the focused flag, and focuses it.
func (v *formView) repeatField() {
	v.fields = slices.Insert(v.fields, v.cursor.index+1, newFormField(v.fields[v.cursor.index].flag))
	v.moveFocus(1)
}

func (v *formView) updateFocus() {
	for i, field := range v.fields {
		if i == v.cursor.index {
			field.input.Focus()
		} else {
			field.input.Blur()
		}
	}
}

func (v *formView) moveFocus(delta int) {
	v.cursor.index = (v.cursor.index + delta + len(v.fields)) % len(v.fields)
	v.updateFocus()
}

func (v *formView) isModal() bool { return true }

func (v *formView) handleTextInput(msg tea.KeyMsg) bool {
	if matchesAnyBinding(v.keyBindings(), msg) {
		return false
	}
	field := v.fields[v.cursor.index]
	if !field.isCheckbox() {
		field.input, _ = field.input.Update(msg)
	} else if msg.Type == tea.KeySpace {
		field.toggleCheckbox()
	}
	v.validationErr = nil
	return true
}

func (v *formView) keyBindings() []binding {
	bindings := []binding{
		{keys: "enter", help: "show the plan", handler: v.submitForm},
		{keys: "tab down", help: "next", handler: func() { v.moveFocus(1) }},
		{keys: "shift+tab up", help: "previous", isHidden: true, handler: func() { v.moveFocus(-1) }},
		{keys: "ctrl+o", help: "all options", handler: func() { v.addFields(slices.DeleteFunc(v.baseCall.ListKeys(), v.baseCall.IsArgument)) }},
		{keys: "esc", help: "cancel", handler: v.popView},
	}
	if field := v.fields[v.cursor.index]; field.isMultiField() {
		return slices.Insert(bindings, 1, binding{keys: "ctrl+n", help: "add " + field.flag.Name, handler: v.repeatField})
	}
	return bindings
}

// flagValues returns the values that the form submits for the flag key.
func (v *formView) flagValues(key string) []string {
	if slices.Contains(cliOnlyFlags, key) {
		return nil
	}
	if v.findField(key) == nil {
		return v.baseCall.Values(key)
	}
	var values []string
	for _, field := range v.fields {
		if field.flag.Name == key {
			values = append(values, field.parseValues()...)
		}
	}
	return values
}

func (v *formView) submitForm() {
	call, err := copyCall(v.baseCall, v.flagValues)
	if err == nil {
		err = call.Validate()
	}
	if err != nil {
		v.validationErr = err
		return
	}
	v.popView()
	v.runCall(v.vhost, call)
}

func (v *formView) render(width, height int) []string {
	const linesPerField = 2
	lines := []string{renderTitle(v.title, width), " " + faintStyle.Render(v.baseCall.Summary+"."), ""}
	var errorLines []string
	if v.validationErr != nil {
		errorLines = wrapText(" ", v.validationErr.Error(), width, errorStyle)
	}
	usageIndent := fitWidth("", formLabelWidth+3)
	focusedUsage := wrapText(usageIndent, v.fields[v.cursor.index].formatUsage(), width, faintStyle)
	from, to := v.cursor.scrollToSelection(len(v.fields), (height-len(lines)-len(errorLines)-len(focusedUsage))/linesPerField)
	for i, field := range v.fields[from:to] {
		isFocused := from+i == v.cursor.index
		label := renderPointer(isFocused) + boldStyle.Render(fitWidth(field.flag.Name, formLabelWidth))
		lines = append(lines, label+field.renderValue(min(width, maxFormWidth)-formLabelWidth-formPaddingWidth))
		if isFocused {
			lines = append(lines, focusedUsage...)
		} else {
			lines = append(lines, usageIndent+faintStyle.Render(field.formatUsage()))
		}
	}
	return slices.Concat(lines, []string{""}, errorLines)
}
