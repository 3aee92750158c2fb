package management

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dlclark/regexp2"
	"golang.org/x/sync/errgroup"
)

// patternMatchTimeout bounds the backtracking of one policy pattern on one name.
const patternMatchTimeout = time.Second

// Policy is a policy or an operator policy.
type Policy struct {
	Name       string     `json:"name"`
	Vhost      string     `json:"vhost"`
	Pattern    string     `json:"pattern"`
	ApplyTo    string     `json:"apply-to"`
	Priority   int        `json:"priority"`
	Definition Definition `json:"definition"`

	// The broker's patterns are PCRE, and ^(?!amq\.) is common; Go's own regexp has no lookahead.
	pattern *regexp2.Regexp
}

// PolicySet holds the broker version and the policies from which a queue's Settings are computed.
// It is immutable and safe for concurrent use.
type PolicySet struct {
	Overview
	policies, operator []Policy // sorted by descending priority
}

// FetchPolicySet reads the overview and the policies of vhost, or of all vhosts if vhost is "".
func (c *Client) FetchPolicySet(ctx context.Context, vhost string) (PolicySet, error) {
	var overview Overview
	var group errgroup.Group
	group.Go(func() (err error) {
		overview, err = c.FetchOverview(ctx)
		return err
	})
	policySet, policyErr := c.RefreshPolicies(ctx, PolicySet{}, vhost)
	overviewErr := group.Wait()
	if overviewErr != nil {
		return policySet, c.translateVhostNotFound(ctx, vhost, overviewErr)
	}
	policySet.Overview = overview
	return policySet, policyErr
}

// RefreshPolicies returns policySet with the current policies and operator policies of vhost. It makes two
// concurrent requests, neither of which reads statistics. On an error it returns policySet unchanged.
func (c *Client) RefreshPolicies(ctx context.Context, policySet PolicySet, vhost string) (PolicySet, error) {
	refreshed := PolicySet{Overview: policySet.Overview}
	var group errgroup.Group
	group.Go(func() (err error) {
		refreshed.policies, err = c.listPolicies(ctx, "policies", vhost)
		return err
	})
	group.Go(func() (err error) {
		refreshed.operator, err = c.listPolicies(ctx, "operator-policies", vhost)
		return err
	})
	if err := group.Wait(); err != nil {
		return policySet, c.translateVhostNotFound(ctx, vhost, err)
	}
	return refreshed, nil
}

func (c *Client) listPolicies(ctx context.Context, endpoint, vhost string) ([]Policy, error) {
	// The list for one vhost needs the policymaker tag on some versions; the whole list does not.
	policies, err := fetchPath[[]Policy](ctx, c, nil, endpoint)
	policies = slices.DeleteFunc(policies, func(p Policy) bool { return vhost != "" && p.Vhost != vhost })
	for i, p := range policies {
		pattern, compileErr := regexp2.Compile(p.Pattern, regexp2.RE2)
		if compileErr != nil {
			err = errors.Join(err, fmt.Errorf("the pattern of policy %q cannot be compiled (%w), so its limits are unknown; simplify the pattern",
				p.Name, compileErr))
			continue
		}
		pattern.MatchTimeout = patternMatchTimeout
		policies[i].pattern = pattern
	}
	slices.SortStableFunc(policies, func(a, b Policy) int { return cmp.Compare(b.Priority, a.Priority) })
	return policies, err
}

// applicability indicates whether the broker considers a policy for a queue or an exchange.
// The values are ordered, so min combines two conditions.
type applicability int

const (
	notApplicable applicability = iota
	possiblyApplicable
	applicable
)

// matchName matches the policy's vhost and pattern. The result of a match that times out is unknown.
func (p Policy) matchName(vhost, name string) applicability {
	if p.Vhost != vhost {
		return notApplicable
	}
	matched, err := p.pattern.MatchString(name)
	switch {
	case err != nil:
		return possiblyApplicable
	case matched:
		return applicable
	}
	return notApplicable
}

// matchQueue also checks apply-to and the keys: the broker skips a whole policy for one unsupported key.
func (p Policy) matchQueue(q Queue, overview Overview) applicability {
	if !slices.Contains([]string{"all", "queues", q.Type + "_queues", q.Type + "s"}, p.ApplyTo) {
		return notApplicable
	}
	result := p.matchName(q.Vhost, q.Name)
	if result == notApplicable {
		return result
	}
	for key := range p.Definition {
		result = min(result, overview.checkPolicyKey(q.Type, key))
	}
	return result
}

func (p Policy) matchExchange(x Exchange) applicability {
	if p.ApplyTo != "all" && p.ApplyTo != "exchanges" {
		return notApplicable
	}
	return p.matchName(x.Vhost, x.Name)
}

// selectCandidates returns every definition that the broker may have selected from policies, with a nil
// entry if it may have selected none. The result has several entries when priorities tie, since the broker
// selects any one, or when a policy is only possiblyApplicable. It is never empty.
func selectCandidates(policies []Policy, match func(Policy) applicability) []Definition {
	var candidates []Definition
	var selected *Policy
	for i, p := range policies {
		if selected != nil && p.Priority < selected.Priority {
			break
		}
		result := match(p)
		if result != notApplicable {
			candidates = append(candidates, p.Definition)
		}
		if result == applicable {
			selected = &policies[i]
		}
	}
	if selected == nil {
		return append(candidates, nil)
	}
	return candidates
}

// listCandidateDefinitions returns every merged definition that may be in effect on q, now or when a policy change has propagated.
func (r PolicySet) listCandidateDefinitions(q Queue) []Definition {
	match := func(p Policy) applicability { return p.matchQueue(q, r.Overview) }
	operatorDefinitions := selectCandidates(r.operator, match)
	var definitions []Definition
	for _, definition := range selectCandidates(r.policies, match) {
		for _, operatorDefinition := range operatorDefinitions {
			definitions = append(definitions, mergeOperatorDefinition(definition, operatorDefinition))
		}
	}
	return definitions
}

// AlternateExchange returns the name of the exchange that may receive what x cannot route, or "".
// The argument takes precedence over a policy. Of tied policies, any one that sets the key counts.
func (r PolicySet) AlternateExchange(x Exchange) string {
	name, _ := r.findAlternateExchange(x)
	return name
}

// HasAlternateExchange reports whether x may have an alternate exchange, in which case the broker may
// not return a mandatory publish that matches no binding of x.
func (r PolicySet) HasAlternateExchange(x Exchange) bool {
	_, found := r.findAlternateExchange(x)
	return found
}

func (r PolicySet) findAlternateExchange(x Exchange) (string, bool) {
	if x.Name == "" {
		return "", false // the default exchange routes by queue name only
	}
	policyDefinitions := selectCandidates(r.policies, func(p Policy) applicability { return p.matchExchange(x) })
	for _, definition := range append([]Definition{x.Arguments}, policyDefinitions...) {
		if name, found := definition.LookupString("alternate-exchange"); found {
			return name, true
		}
	}
	return "", false
}
