package diagnose

import (
	"testing"
	"time"
)

// buildDropHistory returns an hour of counter samples. dropRate gives the drops per second at each age in seconds.
func buildDropHistory(dropRate func(ageSeconds int) float64) (samples []CounterSample) {
	count := 0.0
	for age := 3600; age >= 0; age -= 5 {
		count += 5 * dropRate(age)
		if age <= 600 || age%60 == 0 {
			samples = append(samples, CounterSample{At: int64(3600-age) * 1000, Count: int64(count)})
		}
	}
	return samples
}

func buildRateStep(rateBefore, rateAfter float64, onsetAgeSeconds int) []CounterSample {
	return buildDropHistory(func(age int) float64 {
		if age < onsetAgeSeconds {
			return rateAfter
		}
		return rateBefore
	})
}

func TestUnroutableFinding(t *testing.T) {
	periodic := buildDropHistory(func(age int) float64 {
		if age%600 < 10 {
			return 50
		}
		return 0
	})
	restarted := buildRateStep(2, 2, 0)
	for i := range restarted[:20] {
		restarted[i].Count += 1e6
	}
	events := ExchangeCounts{Name: "celeryev", PublishedCount: 60}
	for name, test := range map[string]struct {
		stats                   UnroutableStats
		isFound, failsByDefault bool
	}{
		"began 15 s ago":               {UnroutableStats{Dropped: buildRateStep(0, 20, 15)}, true, true},
		"began 45 minutes ago":         {UnroutableStats{Dropped: buildRateStep(0, 20, 2700)}, true, true},
		"rose above a background rate": {UnroutableStats{Dropped: buildRateStep(0.2, 20, 120)}, true, true},
		"older than the history":       {UnroutableStats{Dropped: buildRateStep(20, 20, 0)}, true, false},
		"doubled":                      {UnroutableStats{Dropped: buildRateStep(10, 20, 2400)}, true, false},
		"periodic":                     {UnroutableStats{Dropped: periodic}, true, false},
		"counter reset":                {UnroutableStats{Dropped: restarted}, true, false},
		"a few messages":               {UnroutableStats{Dropped: buildRateStep(0, 1, 10)}, false, false},
		"no samples":                   {UnroutableStats{}, false, false},
		"Celery events":                {UnroutableStats{Dropped: buildRateStep(0, 1, 300), Exchanges: []ExchangeCounts{events}}, false, false},
		"Celery events and a fault": {UnroutableStats{Dropped: buildRateStep(0, 20, 300),
			Exchanges: []ExchangeCounts{events, {Name: "shop", PublishedCount: 1200}}}, true, true},
	} {
		findings := DetectFindings(&Snapshot{Unroutable: []UnroutableStats{test.stats}}, nil, Options{})
		isFound := len(findings) == 1 && findings[0].Code == Unroutable
		if isFound != test.isFound || isFound && findings[0].FailsByDefault != test.failsByDefault {
			t.Errorf("%s: findings are %+v, expected isFound=%t and FailsByDefault=%t", name, findings, test.isFound, test.failsByDefault)
		}
	}
}

func TestBrokerOverloadedFinding(t *testing.T) {
	buildSlowdowns := func(onsetSpacing time.Duration, names ...string) (verdicts []*Verdict) {
		for i, name := range names {
			verdicts = append(verdicts, &Verdict{Name: name, State: Slow, Cause: ConsumersSlowed, Since: new(time.Unix(0, 0).Add(time.Duration(i) * onsetSpacing))})
		}
		return verdicts
	}
	busy, throttled := []NodeLoad{{RunQueueLength: 80, ProcessorCount: 4}}, []Publisher{{Name: "api", Held: true}}
	simultaneous := buildSlowdowns(10*time.Second, "orders", "mail", "search")
	for name, test := range map[string]struct {
		snapshot Snapshot
		verdicts []*Verdict
		isFound  bool
	}{
		"connection churn":             {Snapshot{Nodes: []NodeLoad{{ConnectionRate: 300}}}, nil, true},
		"run queue and slowdowns":      {Snapshot{Nodes: busy}, simultaneous, true},
		"run queue and flow control":   {Snapshot{Nodes: busy, Publishers: throttled}, nil, true},
		"run queue alone":              {Snapshot{Nodes: busy}, nil, false},
		"slowdowns alone":              {Snapshot{}, simultaneous, false},
		"slowdowns at different times": {Snapshot{Nodes: busy}, buildSlowdowns(10*time.Minute, "orders", "mail", "search"), false},
		"shards of one queue":          {Snapshot{Nodes: busy}, buildSlowdowns(0, "orders.1", "orders.2", "orders.3"), false},
		"blocked by an alarm":          {Snapshot{Nodes: busy, Publishers: throttled, Alarms: []string{"disk"}}, nil, false},
	} {
		findings := DetectFindings(&test.snapshot, test.verdicts, Options{})
		if isFound := len(findings) == 1 && findings[0].Code == BrokerOverloaded && !findings[0].FailsByDefault; isFound != test.isFound {
			t.Errorf("%s: findings are %+v, expected isFound=%t", name, findings, test.isFound)
		}
	}
}
