package runbooks

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// placeholder replaces a secret in everything that is stored or printed.
	placeholder = "***"
	// minBarePasswordLength keeps a very short URL password from being replaced inside unrelated words.
	minBarePasswordLength = 4
)

var (
	secretNamePattern = regexp.MustCompile(`(?i:(^|_)(pass|pw|pwd)|password|passwd|passphrase|secret|token|api_?key)$`)
	// urlPasswordPattern captures the scheme with the user, and the password.
	urlPasswordPattern = regexp.MustCompile(`(?i)\b([a-z][a-z0-9+.-]*://[^\s:/]*):(\S+|[^/@\n]+)@`)
)

func redactURLPasswords(s string) string {
	return urlPasswordPattern.ReplaceAllString(s, "${1}:"+placeholder+"@")
}

func (b *Runbook) findParam(name string) *Param {
	index := slices.IndexFunc(b.Params, func(p Param) bool { return p.Name == name })
	if index < 0 {
		return nil
	}
	return &b.Params[index]
}

// markSecret makes the parameters that program reads secret, unless the runbook declares otherwise.
func (b *Runbook) markSecret(program *expression.Program) {
	for _, name := range program.UsedNames {
		param := b.findParam(name)
		if param != nil && param.secret == nil {
			param.secret = new(true)
		}
	}
}

func (b *Runbook) isSecret(name string) bool {
	param := b.findParam(name)
	if param != nil && param.secret != nil {
		return *param.secret
	}
	return secretNamePattern.MatchString(name)
}

// redactParam returns a parameter's value as it may be stored.
func (b *Runbook) redactParam(name, value string) string {
	if value != "" && b.isSecret(name) {
		return placeholder
	}
	param := b.findParam(name)
	if param != nil && param.secret != nil { // declared with secret: false
		return value
	}
	return redactURLPasswords(value)
}

func (b *Runbook) redactParams(params map[string]string) map[string]string {
	redacted := make(map[string]string, len(params))
	for name, value := range params {
		redacted[name] = b.redactParam(name, value)
	}
	return redacted
}

// redactAssignments redacts a list of KEY=VALUE.
func (b *Runbook) redactAssignments(assignments []string) []string {
	var redacted []string
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		redacted = append(redacted, name+"="+b.redactParam(name, value))
	}
	return redacted
}

// findChangedParam returns the name of a given parameter that differs from the stored one in more than its secret, or "".
func (b *Runbook) findChangedParam(stored, given map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value, isStored := stored[name]
		if !isStored || b.redactParam(name, value) != b.redactParam(name, given[name]) {
			return name
		}
	}
	return ""
}

// formatSecretFlags returns a --set flag for each parameter that holds a placeholder, or "" if none does.
func formatSecretFlags(params map[string]string) string {
	var argv []string
	for _, name := range slices.Sorted(maps.Keys(params)) {
		value := params[name]
		if value == placeholder || strings.Contains(value, ":"+placeholder+"@") {
			argv = append(argv, "--set", name+"=VALUE")
		}
	}
	return text.ShellJoin(argv...)
}

func checkSecretsGiven(params map[string]string) error {
	flags := formatSecretFlags(params)
	if flags == "" {
		return nil
	}
	return app.UsageError{Err: fmt.Errorf("passwords are not stored in runs or plans; add %s, where VALUE is the original value with its password", flags)}
}

// redactor removes the secrets of a run's parameters from text.
type redactor struct {
	// values are the parameter values that are, or contain, a secret.
	values   []string
	replacer *strings.Replacer
}

func newRedactor(book *Runbook, params map[string]string) *redactor {
	r := &redactor{}
	var secrets []string
	for name, value := range params {
		if book.redactParam(name, value) == value {
			continue
		}
		r.values = append(r.values, value)
		if book.isSecret(name) {
			secrets = append(secrets, value)
		}
		for _, match := range urlPasswordPattern.FindAllStringSubmatch(value, -1) {
			decoded, err := url.PathUnescape(match[2])
			if err != nil { // not logged, because the error quotes the password
				decoded = match[2]
			}
			for _, password := range []string{match[2], decoded} {
				if len(password) >= minBarePasswordLength {
					secrets = append(secrets, password)
				}
			}
		}
	}
	// Sort by descending length, so that a secret is replaced before another that is its prefix.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		quoted := strconv.Quote(secret)
		pairs = append(pairs, secret, placeholder, quoted[1:len(quoted)-1], placeholder)
	}
	r.replacer = strings.NewReplacer(pairs...)
	return r
}

func (r *redactor) redactText(s string) string { return r.replacer.Replace(redactURLPasswords(s)) }

// formatCommand redacts before it quotes, since quoting can change the spelling of a secret.
func (r *redactor) formatCommand(argv []string) string {
	redacted := make([]string, len(argv))
	for i, word := range argv {
		redacted[i] = r.redactText(word)
	}
	return text.ShellJoin(redacted...)
}

// redactFlag returns the value to give a step's flag. A command records its flags in its plan and in the
// audit log, so a secret passes only to a flag that the command redacts itself, or to a nested runbook.
func (r *redactor) redactFlag(flag flagValue, value string, variables map[string]expression.Value) (string, error) {
	if flag.key == "set" || strings.HasSuffix(flag.key, "-url") || strings.HasSuffix(flag.key, "-api") {
		return value, nil
	}
	if flag.key == "text" || flag.key == "reason" {
		return r.redactText(value), nil
	}
	for _, program := range flag.value.listPrograms() {
		for _, name := range program.UsedNames {
			if name != stepsVariable && slices.Contains(r.values, expression.Format(variables[name])) {
				return "", fmt.Errorf("the parameter %s holds a secret, and the key %s would store it in the audit log; "+
					"use it only in a URL or a run step, or declare it with secret: false", name, flag.key)
			}
		}
	}
	return value, nil
}

// redactedError has a redacted message, and the exit code of its cause.
type redactedError struct {
	message string
	cause   error
}

func (e redactedError) Error() string { return e.message }
func (e redactedError) Unwrap() error { return e.cause }

func (r *redactor) redactError(err error) error {
	if err == nil {
		return nil
	}
	return redactedError{r.redactText(err.Error()), err}
}
