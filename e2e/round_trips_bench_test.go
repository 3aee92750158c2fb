package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// linkRoundTripTime is typical of a VPN to another continent.
const linkRoundTripTime = 100 * time.Millisecond

// connectWithLatency returns a client whose AMQP and HTTP connections both have a round trip time of linkRoundTripTime.
func (u *testClient) connectWithLatency() *testClient {
	proxied, _ := u.connectThroughProxy(u.AMQPPort, "SPILLWAY_URL="+u.URL(), linkRoundTripTime/2)
	proxied, _ = proxied.connectThroughProxy(u.APIPort, "SPILLWAY_API="+u.API(), linkRoundTripTime/2)
	return proxied
}

// BenchmarkRoundTrips reports the duration of a whole process on quorum queues, divided by the round trip time of its link.
// With -v it logs the --debug output, whose timestamps show the critical path.
func BenchmarkRoundTrips(b *testing.B) {
	for _, benchmark := range []struct{ name, commandLine string }{
		{"peek", "peek dlq --limit 1"},
		{"inspect", "inspect dlq"},
		{"forward", "forward single --to target --yes"},
		{"forward-limit", "forward dlq --to target --limit 1 --yes"},
		{"forward-park", "forward single --park --yes"},
		{"replay", "replay dlq --limit 1 --yes " + allowNoConsumers},
		{"quarantine-dry-run", "quarantine work --dry-run --for 1s"},
		{"runbook", "runbook run book.yaml --yes"},
		{"diagnose", "diagnose"},
		{"doctor", "doctor"},
	} {
		b.Run(benchmark.name, func(b *testing.B) {
			u := newTestClientFor(brokertest.NewVhost(b))
			u.CreateDeadLetters("quorum", 100)
			u.DeclareQueue("single", "quorum")
			u.DeclareQueue("target", "quorum")
			u.writeFile("book.yaml", "steps:\n  - forward: {queue: single, to: target}\n")
			proxied := u.connectWithLatency()
			for b.Loop() {
				b.StopTimer()
				u.PublishNumbered("single", 1-u.FetchReadyCount("single"))
				b.StartTimer()
				process := proxied.runCLI(0, append(strings.Fields(benchmark.commandLine), "--debug")...)
				if testing.Verbose() {
					b.Log(process.stderr.String())
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(linkRoundTripTime), "round-trips")
		})
	}
}
