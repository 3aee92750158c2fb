package alerting

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// fakeAlertmanager is an http.RoundTripper that records the posted alerts.
type fakeAlertmanager struct {
	mu sync.Mutex
	// status is the status of every response. With 0, a request blocks until it is canceled.
	status       int
	activeAlerts string
	posted       []Alert
	notices      []string
}

func (f *fakeAlertmanager) RoundTrip(request *http.Request) (*http.Response, error) {
	f.mu.Lock()
	status, body := f.status, f.activeAlerts
	f.mu.Unlock()
	if status == 0 {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	if request.Method == http.MethodPost && status == http.StatusOK {
		var alerts []Alert
		if err := json.NewDecoder(request.Body).Decode(&alerts); err != nil {
			return nil, err
		}
		f.mu.Lock()
		f.posted = append(f.posted, alerts...)
		f.mu.Unlock()
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (f *fakeAlertmanager) setStatus(status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status = status
}

// takePostedAlerts advances the fake clock by duration, and returns the alerts that were posted since the previous call.
func (f *fakeAlertmanager) takePostedAlerts(duration time.Duration) []Alert {
	time.Sleep(duration)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	posted := f.posted
	f.posted = nil
	return posted
}

func startSender(t *testing.T, fake *fakeAlertmanager) (sender *Sender, stop func()) {
	client, err := NewClient("http://user:s3cret@alertmanager.test/prefix/")
	if err != nil {
		t.Fatal(err)
	}
	client.httpClient.Transport = fake
	sender = NewSender(client, func(line string) { fake.notices = append(fake.notices, line) })
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { sender.Run(ctx) })
	synctest.Wait()
	return sender, func() {
		cancel()
		group.Wait()
	}
}

func TestSenderResendsFiringAlertAndDoesNotResolveAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := &fakeAlertmanager{status: http.StatusOK}
		sender, stop := startSender(t, fake)
		sender.Submit([]Alert{newBacklogAlert(Critical)})
		if count := len(fake.takePostedAlerts(0)); count != 1 {
			t.Errorf("%d alerts were posted at once, expected 1", count)
		}
		sender.Submit([]Alert{newBacklogAlert(Critical)})
		if count := len(fake.takePostedAlerts(3 * resendInterval)); count != 3 {
			t.Errorf("%d alerts were posted in 3 resend intervals, expected 3", count)
		}
		stop()
		posted := fake.takePostedAlerts(0)
		if len(posted) != 1 || time.Until(posted[0].EndsAt) != alertLifetime {
			t.Errorf("posted %+v at shutdown, expected one alert that expires in %v", posted, alertLifetime)
		}
	})
}

func TestSenderRetriesResolutionUntilDeliveredOnce(t *testing.T) {
	for _, status := range []int{0, http.StatusServiceUnavailable, http.StatusUnauthorized, http.StatusFound} {
		synctest.Test(t, func(t *testing.T) {
			fake := &fakeAlertmanager{status: status}
			sender, stop := startSender(t, fake)
			resolved := newBacklogAlert(Critical)
			resolved.EndsAt = time.Now()
			sender.Submit([]Alert{newBacklogAlert(Critical)})
			sender.Submit([]Alert{resolved})
			if time.Since(resolved.EndsAt) != 0 {
				t.Errorf("status %d: Submit blocked", status)
			}
			time.Sleep(time.Minute)
			wasUp := sender.IsUp()
			fake.setStatus(http.StatusOK)
			posted := fake.takePostedAlerts(2 * time.Minute)
			stop()
			if len(posted) != 1 || !posted[0].EndsAt.Equal(resolved.EndsAt) || wasUp || !sender.IsUp() {
				t.Errorf("status %d: posted %+v; IsUp was %v and is %v", status, posted, wasUp, sender.IsUp())
			}
			if len(fake.notices) != 2 || strings.Contains(strings.Join(fake.notices, ""), "s3cret") {
				t.Errorf("status %d: notices are %q, expected 2 without the password", status, fake.notices)
			}
		})
	}
}

func TestSenderListsOnlyAlertsWithTrackerLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const labels = `"alertname":"SpillwayBacklog","cluster":"prod","vhost":"shop","queue":"orders","severity":"critical"`
		fake := &fakeAlertmanager{status: http.StatusBadGateway, activeAlerts: `[{"labels":{` + labels + `}},{"labels":{"job":"rules",` + labels + `}}]`}
		sender, stop := startSender(t, fake)
		defer stop()
		fake.setStatus(http.StatusOK)
		time.Sleep(time.Minute)
		alerts := sender.TakeActiveAlerts()
		if len(alerts) != 1 || alerts[0].Labels != newBacklogAlert(Critical).Labels || len(sender.TakeActiveAlerts()) != 0 {
			t.Errorf("active alerts are %+v, expected the first one, once", alerts)
		}
	})
}
