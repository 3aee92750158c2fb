package tui

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/runbooks"
)

// actionPreset is an entry of the actions menu.
type actionPreset struct {
	name, description string
	// buildArgv returns the form's initial command line.
	buildArgv func(queue string) []string
	// fields is a space-separated list of the flags that the form shows initially.
	fields string
}

func newArgvBuilder(command string, flags ...string) func(string) []string {
	return func(queue string) []string { return diagnose.BuildArgv(command, []string{queue}, flags...) }
}

var (
	replayPreset     = actionPreset{"replay", "Move dead-lettered messages back to their original queues", newArgvBuilder("replay"), "rate limit where"}
	parkPreset       = actionPreset{"park", "Move messages to a holding queue, to process them later", newArgvBuilder("forward", "--park"), "limit where"}
	archivePreset    = actionPreset{"archive", "Save messages to a file, and optionally remove them", newArgvBuilder("archive"), "file remove limit where"}
	editPreset       = actionPreset{"edit", "Change a field of each message, and replay it", newArgvBuilder("replay"), "edit rate limit where"}
	quarantinePreset = actionPreset{"quarantine", "Take out the messages that the consumers keep requeueing", newArgvBuilder("quarantine"), "where limit for"}

	actionPresets = []actionPreset{
		replayPreset,
		parkPreset,
		quarantinePreset,
		editPreset,
		{"forward", "Move messages to another queue or to shards", newArgvBuilder("forward"), "to key rate limit where"},
		archivePreset,
		{"restore", "Publish an archive to this queue", func(queue string) []string { return []string{"restore", "--to", queue} }, "file rate"},
		{"republish", "Republish messages to reset their delivery counts", newArgvBuilder("republish"), "rate"},
		{"prefetch", "Change the consumers' prefetch", newArgvBuilder("prefetch"), "n for"},
		{"scale", "Change the number of consumer instances", newArgvBuilder("scale"), "n"},
		{"kick", "Close the connections of hung consumers", newArgvBuilder("kick"), "connection"},
	}

	runbookFilePreset = actionPreset{"runbook on", "Run a runbook from a file", func(string) []string { return []string{"runbook", "run"} }, "runbook set"}
)

func parseCall(argv []string) (*operation.Call, error) {
	return commands.ParseCall(argv, runbooks.ListOperations()...)
}

// copyCall returns a new call of base's operation, with each flag set to valuesOf(flag).
func copyCall(base *operation.Call, valuesOf func(key string) []string) (*operation.Call, error) {
	call := base.NewCall()
	for _, key := range call.ListKeys() {
		for _, value := range valuesOf(key) {
			if err := call.Set(key, value); err != nil {
				return nil, err
			}
		}
	}
	return call, nil
}

// formatCallTitle returns the command name and the positional arguments of call.
func formatCallTitle(call *operation.Call) string {
	words := []string{call.Name()}
	for _, argument := range call.ListArguments() {
		words = append(words, call.Values(argument.Key)...)
	}
	return strings.Join(words, " ")
}

// buildQueueKey returns the key of the queue that call operates on. The name is empty if call has no queue argument.
func buildQueueKey(vhost string, call *operation.Call) diagnose.Key {
	return diagnose.Key{Vhost: vhost, Name: strings.Join(call.Values("queue"), "")}
}

// queueBindings returns the bindings that operate on a queue. isHidden omits them from the footer.
func (c viewContext) queueBindings(key diagnose.Key, isHidden bool) []binding {
	isParked := c.state.queues[key].Verdict.State == diagnose.Parked
	consumersBinding := binding{keys: "o", help: "consumers: list the consumers, worst first, and kick one", isHidden: isHidden || isParked,
		handler: func() { c.openConsumers(key) }}
	if c.state.isPlayback {
		return []binding{consumersBinding}
	}
	hidesScanKeys := isHidden || !isParked
	return []binding{
		consumersBinding,
		{keys: "i", help: "inspect: scan and group the queue's messages", isHidden: hidesScanKeys,
			handler: func() { c.pushView(newInspectView(c, key)) }},
		{keys: "r", help: "replay: move dead-lettered messages back", isAction: true, isHidden: hidesScanKeys,
			handler: func() { c.openPresetForm(key, replayPreset, messageSelection{}) }},
		{keys: "a", help: "actions: list all actions and runbooks", isAction: true, isHidden: isHidden,
			handler: func() { c.openActionPicker(key) }},
	}
}

func (c viewContext) newCopyAdviceBinding(advice diagnose.Advice) binding {
	return binding{keys: "C", help: "copy: copy the advised command to the clipboard", handler: func() { c.copyCommand(advice.Command) }}
}

// openPresetForm opens the form of preset for the selected messages of a queue. The zero selection is the whole queue.
func (c viewContext) openPresetForm(key diagnose.Key, preset actionPreset, selection messageSelection) {
	call, err := c.buildPresetCall(key, preset, selection)
	if err != nil {
		c.showNotice(err.Error())
		return
	}
	title := preset.name + " " + key.Name
	if selection.description != "" {
		title = preset.name + " " + selection.description + " in " + key.Name
	}
	c.pushView(newFormView(c, key.Vhost, title, call, append(strings.Fields(preset.fields), listValueFlags(call)...)))
}

func (c viewContext) buildPresetCall(key diagnose.Key, preset actionPreset, selection messageSelection) (*operation.Call, error) {
	call, err := parseCall(preset.buildArgv(key.Name))
	if err == nil && selection.where != "" {
		err = call.Set("where", selection.where)
	}
	if err == nil && selection.limit > 0 {
		err = call.Set("limit", strconv.Itoa(selection.limit))
	}
	// A held message that was never dead-lettered has no origin, and belongs in the source of its holding queue.
	source := c.state.holdings.sourceByHolding[key]
	if err == nil && call.Name() == "replay" && selection.lacksOrigin && source != nil {
		err = call.Set("to", source.Name)
	}
	return call, err
}

// listValueFlags returns the flags that call sets, without its arguments and boolean flags.
func listValueFlags(call *operation.Call) []string {
	return slices.DeleteFunc(listSetKeys(call), func(key string) bool { return call.IsArgument(key) || call.Flags.Lookup(key).NoOptDefVal != "" })
}

// listSetKeys returns the arguments and flags that call sets, except its queue.
func listSetKeys(call *operation.Call) []string {
	return slices.DeleteFunc(call.ListKeys(), func(key string) bool { return call.Values(key) == nil || key == "queue" })
}

// openCallForm opens a form with the flags that call sets, and the common flags of its command.
func (c viewContext) openCallForm(vhost string, call *operation.Call) {
	fields := listSetKeys(call)
	presetName := call.Name()
	if slices.Contains(call.Values("park"), "true") {
		presetName = parkPreset.name
	}
	for _, preset := range actionPresets {
		if preset.name == presetName {
			fields = append(strings.Fields(preset.fields), fields...)
		}
	}
	c.pushView(newFormView(c, vhost, formatCallTitle(call), call, fields))
}

func (c viewContext) openActionPicker(key diagnose.Key) {
	picker := &pickerView{navigator: c.navigator, title: "Actions for " + key.Name}
	addItem := func(name string, preset actionPreset) {
		picker.items = append(picker.items, pickerItem{name, preset.description, func() { c.openPresetForm(key, preset, messageSelection{}) }})
	}
	for _, preset := range actionPresets {
		addItem(preset.name, preset)
	}
	for _, runbook := range runbooks.ListBuiltIn() {
		buildArgv := func(queue string) []string {
			return []string{"runbook", "run", runbook.Name, "--set", "queue=" + queue}
		}
		preset := actionPreset{"runbook " + runbook.Name, runbook.Description, buildArgv, "set"}
		addItem(preset.name, preset)
	}
	addItem("runbook …", runbookFilePreset)
	c.pushView(picker)
}

// openCommand opens the view for the command line argv: a scan view, a form, or the command's plan and output.
func (c viewContext) openCommand(vhost string, argv []string) {
	call, err := parseCall(argv)
	if err != nil {
		c.showNotice(err.Error())
		return
	}
	switch {
	case call.Name() == "inspect":
		c.pushView(newInspectView(c, buildQueueKey(vhost, call)))
	case call.Name() == "consumers":
		c.openConsumers(buildQueueKey(vhost, call))
	case call.Name() == "peek":
		c.pushView(newPeekView(c, buildQueueKey(vhost, call), strings.Join(call.Values("where"), "")))
	case call.IsAction && (c.state.requiresReason || call.Values("dry-run") != nil):
		// The user must enter a reason, or the advice is a template, which has --dry-run, and needs editing.
		c.openCallForm(vhost, call)
	default:
		c.runCall(vhost, call)
	}
}

// runCall starts call and opens its task view.
func (c viewContext) runCall(vhost string, call *operation.Call) {
	c.pushView(&taskView{c, c.startTask(commandTask, vhost, call)})
}
