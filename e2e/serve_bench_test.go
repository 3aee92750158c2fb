package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var (
	serveDuration     = flag.Duration("serve.duration", 3*time.Minute, "how long BenchmarkServe runs serve")
	serveStalledCount = flag.Int("serve.stalled", 100, "how many of the queues of BenchmarkServe are stalled, up to 9990")
)

const (
	serveScrapeInterval = 5 * time.Second
	// maxServeMegabytes and maxScrapeSeconds are the targets for 10,000 queues.
	maxServeMegabytes = 200
	maxScrapeSeconds  = 1
)

// readMemoryMegabytes returns a field of /proc/PID/status, such as VmRSS, in units of 10^6 bytes.
func (p *process) readMemoryMegabytes(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	brokertest.RequireNoError(p.user.T, err)
	_, valueText, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, err = fmt.Sscan(valueText, &kibibytes)
	brokertest.RequireNoError(p.user.T, err)
	return kibibytes * 1024 / 1e6
}

// BenchmarkServe runs serve on 10,000 queues, of which 10 are busy. It reports the median RSS of each quarter of the run.
func BenchmarkServe(b *testing.B) {
	u := newTestClientFor(brokertest.NewVhostOn(b, brokertest.StartIsolatedBroker(b, localbroker.Options{})))
	u.declareMany(10_000)
	for i := range *serveStalledCount {
		u.PublishNumbered(fmt.Sprint("q", 10+i), 20)
	}
	for i := range 10 {
		u.startConsumer(fmt.Sprint("q", i), 10, ackDelivery)
		u.startSteadyPublisher("", fmt.Sprint("q", i))
	}
	alertmanager := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer alertmanager.Close()
	server := u.startServe("--alertmanager", alertmanager.URL)
	server.waitForMetric("spillway_queue_published_total", `queue="q10"`, 20)

	var rssSamples, scrapeSeconds, pollSeconds []float64
	startTime := time.Now()
	for len(rssSamples) < 4 || time.Since(startTime) < *serveDuration {
		time.Sleep(serveScrapeInterval)
		scrapeStart := time.Now()
		_, body := server.fetchPath("/metrics")
		scrapeSeconds = append(scrapeSeconds, time.Since(scrapeStart).Seconds())
		assertEqual(b, "queues with a counter", strings.Count(body, "\nspillway_queue_acked_total{"), 10_000)
		pollSeconds = append(pollSeconds, server.fetchMetric("spillway_poll_duration_seconds", ""))
		rssSamples = append(rssSamples, server.readMemoryMegabytes("VmRSS"))
	}
	peakMegabytes := server.readMemoryMegabytes("VmHWM")
	server.stopWithSignal()
	// A failed benchmark prints its log, but not its metrics.
	reportMetric := func(value float64, unit string) {
		b.Logf("%.3f %s", value, unit)
		b.ReportMetric(value, unit)
	}
	for quarter := range 4 {
		samples := rssSamples[quarter*len(rssSamples)/4 : (quarter+1)*len(rssSamples)/4]
		reportMetric(computeMedian(samples), fmt.Sprintf("rss-q%d-MB", quarter+1))
	}
	reportMetric(peakMegabytes, "rss-peak-MB")
	reportMetric(computeMedian(scrapeSeconds), "scrape-median-s")
	reportMetric(slices.Max(scrapeSeconds), "scrape-max-s")
	reportMetric(computeMedian(pollSeconds), "poll-median-s")
	reportMetric(100*(server.ProcessState.UserTime()+server.ProcessState.SystemTime()).Seconds()/time.Since(startTime).Seconds(), "%cpu")
	if peakMegabytes >= maxServeMegabytes || slices.Max(scrapeSeconds) >= maxScrapeSeconds {
		b.Errorf("peak RSS is %.0f MB and the slowest scrape took %.2f s; expected under %d MB and %d s",
			peakMegabytes, slices.Max(scrapeSeconds), maxServeMegabytes, maxScrapeSeconds)
	}
}
