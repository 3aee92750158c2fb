package brokererr

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

// ErrLimit is the kind of error for a queue, connection or channel that the broker refuses because of a configured limit.
var ErrLimit = errors.New("limit reached")

// Limit is one kind of vhost or user limit.
type Limit struct {
	// Name is the key of the limit in rabbitmqctl and in the management API.
	Name string
	// IsPerUser is false for a limit of a vhost.
	IsPerUser bool
}

// The limits that rabbitmqctl sets.
var (
	VhostQueueLimit      = Limit{Name: "max-queues"}
	VhostConnectionLimit = Limit{Name: "max-connections"}
	UserConnectionLimit  = Limit{Name: "max-connections", IsPerUser: true}
	UserChannelLimit     = Limit{Name: "max-channels", IsPerUser: true}
)

// LimitHeadroom is added to a limit in a suggested command. It covers the resources of several concurrent actions.
const LimitHeadroom = 50

// FormatOwner returns the vhost or the user to which l applies.
func (l Limit) FormatOwner(vhost, user string) string {
	if l.IsPerUser {
		return "user " + strconv.Quote(user)
	}
	return "vhost " + strconv.Quote(vhost)
}

// FormatSetCommand returns the command that sets values, by limit name, for the owner of l.
// For a vhost, the command removes each limit that values omits.
func (l Limit) FormatSetCommand(vhost, user string, values map[string]int) string {
	var members []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		members = append(members, fmt.Sprintf("%q:%d", name, values[name]))
	}
	definition := "{" + strings.Join(members, ",") + "}"
	if l.IsPerUser {
		return text.ShellJoin("rabbitmqctl", "set_user_limits", user, definition)
	}
	return text.ShellJoin("rabbitmqctl", "set_vhost_limits", "-p", vhost, definition)
}

// NewError returns the ErrLimit for l, whose value has been reached.
func (l Limit) NewError(vhost, user string, value int) error {
	command := "`" + l.FormatSetCommand(vhost, user, map[string]int{l.Name: value + LimitHeadroom}) + "`"
	if !l.IsPerUser {
		command += ", adding the vhost's other limits to the JSON"
	}
	return Newf(ErrLimit, "%s has reached its %s limit of %d; raise it with %s", l.FormatOwner(vhost, user), l.Name, value, command)
}

// The broker identifies a limit only in its reply text. The group of each pattern is the limit's value.
var (
	limitsByPattern = map[*regexp.Regexp]Limit{
		regexp.MustCompile(`(?s)^cannot declare queue .*queue limit in vhost .*\((\d+)\) is reached$`): VhostQueueLimit,
		regexp.MustCompile(`(?s)^access to vhost .*: connection limit \((\d+)\) is reached$`):          VhostConnectionLimit,
		regexp.MustCompile(`: user connection limit \((\d+)\) is reached$`):                            UserConnectionLimit,
		regexp.MustCompile(`(?s)^number of channels opened for user .* limit of \(?(\d+)\)?$`):         UserChannelLimit,
	}
	settingsByPattern = map[*regexp.Regexp]string{
		regexp.MustCompile(`: node connection limit \((\d+)\) is reached$`):               "connection_max",
		regexp.MustCompile(`^number of channels opened on node .* limit of \(?(\d+)\)?$`): "channel_max_per_node",
		regexp.MustCompile(`: queue limit in cluster \((\d+)\) is reached$`):              "cluster_queue_limit",
	}
	// truncatedQueueLimitPattern matches a reply that a long queue name has cut at 255 bytes.
	truncatedQueueLimitPattern = regexp.MustCompile(`(?s)^cannot declare queue '.*\.\.\.$`)
)

// TranslateLimit returns an ErrLimit if the reply text of err reports a limit. Otherwise it returns err, which may be nil.
func TranslateLimit(err error, vhost, user string) error {
	if err == nil {
		return nil
	}
	replyText := ReplyText(err)
	for pattern, limit := range limitsByPattern {
		if match := pattern.FindStringSubmatch(replyText); match != nil {
			value, parseErr := strconv.Atoi(match[1])
			if parseErr == nil {
				return limit.NewError(vhost, user, value)
			}
		}
	}
	for pattern, setting := range settingsByPattern {
		if match := pattern.FindStringSubmatch(replyText); match != nil {
			return Newf(ErrLimit, "the broker has reached its %s of %s; raise that setting in rabbitmq.conf", setting, match[1])
		}
	}
	if truncatedQueueLimitPattern.MatchString(replyText) {
		return Newf(ErrLimit, "vhost %q has reached its %s limit; `spillway doctor` prints the command that raises it", vhost, VhostQueueLimit.Name)
	}
	return err
}
