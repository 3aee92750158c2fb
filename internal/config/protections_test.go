package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEndpointsOverlap(t *testing.T) {
	cluster := Context{URL: URLs{"amqp://a@mq1.example.com/shop", "amqp://a@[::1]/shop"}, API: URLs{"https://mq.example.com/rabbit"}}
	const otherAPI = "https://other.example.com"
	for _, c := range []struct {
		url, api string
		expected bool
	}{
		{"amqp://b:secret@MQ1.Example.com.:5672/shop", otherAPI, true},
		{"amqp://127.0.0.1", otherAPI, true},
		{"amqp://localhost:5672", otherAPI, true},
		{"amqps://balancer.example.com", "https://MQ.example.com:443/rabbit/api/", true},
		{"amqp://mq1.example.com:5673", otherAPI, false},
		{"amqp://mq3.example.com", "https://mq.example.com/staging", false},
	} {
		first, firstErr := cluster.ParseEndpoints()
		second, secondErr := Context{URL: URLs{c.url}, API: URLs{c.api}}.ParseEndpoints()
		if firstErr != nil || secondErr != nil {
			t.Fatal(firstErr, secondErr)
		}
		if actual := first.Overlaps(second); actual != c.expected {
			t.Errorf("Overlaps(%s, %s) = %t, expected %t", c.url, c.api, actual, c.expected)
		}
	}
}

func TestEndpointsOverlapByDNS(t *testing.T) {
	byName := Endpoints{AMQP: []Endpoint{{Host: "localhost", Port: 5672}}}
	for endpoint, expected := range map[Endpoint]bool{
		{Host: "127.0.0.1", Port: 5672}:            true,
		{Host: "127.0.0.1", Port: 5673}:            false,
		{Host: "127.0.0.1", Port: 5672, TLS: true}: false,
	} {
		if actual := byName.OverlapsByDNS(t.Context(), Endpoints{AMQP: []Endpoint{endpoint}}); actual != expected {
			t.Errorf("OverlapsByDNS(%v) = %t, expected %t", endpoint, actual, expected)
		}
	}
}

func TestInheritProtectionsKeepsStrictestValues(t *testing.T) {
	actual := Context{MaxRate: 100, AuditCommand: Command{"a"}}.InheritProtections(
		Context{Name: "oncall", Protected: true, MaxRate: 10, AuditCommand: Command{"a"}},
		Context{Name: "viewer", ReadOnly: true, MaxRate: 50, AuditCommand: Command{"b"}},
		Context{Name: "audited", RequireReason: true, AuditCommand: Command{"b"}})
	expected := Context{Name: "viewer", ReadOnly: true, Protected: true, RequireReason: true, MaxRate: 10, AuditCommand: Command{"a"},
		Inherited: Inherited{ReadOnly: "viewer", Protected: "oncall", RequireReason: "audited", AuditCommands: []Command{{"b"}}}}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}
