package alerting

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// resendInterval refreshes the annotations and the expiry of firing alerts, and restores them after an Alertmanager restart.
	resendInterval = 15 * time.Second
	// alertLifetime is how long Alertmanager keeps a firing alert that is not resent. A restart of serve within it resolves nothing.
	alertLifetime = 5 * time.Minute
	// resolvedRetention is how long an undelivered resolution is retried. By then the firing alert has expired.
	resolvedRetention = 3 * alertLifetime
	// maxBatchSize is the number of alerts in one request. It keeps the body below the 1 MiB limit of common proxies.
	maxBatchSize = 256
	// flushTimeout bounds the last delivery attempt at shutdown.
	flushTimeout = 2 * time.Second
)

var retryBackoff = wait.Backoff{Initial: time.Second, Max: 10 * time.Second}

// Sender delivers alerts to one Alertmanager on the goroutine of Run. Its other methods are safe for concurrent use and never wait for I/O.
type Sender struct {
	client *Client
	notify func(line string)
	// changed has an element if there is a change that no request has started to deliver.
	changed chan struct{}

	mu sync.Mutex
	// alerts has the firing alerts and the undelivered resolutions.
	alerts map[Labels]Alert
	// activeAlerts has the alerts that Alertmanager held at startup, until TakeActiveAlerts is called.
	activeAlerts []Alert
	isUp         bool
	isFailing    bool
}

// NewSender returns a Sender for client. notify receives one line when deliveries start to fail, and one when they recover.
func NewSender(client *Client, notify func(line string)) *Sender {
	return &Sender{client: client, notify: notify, changed: make(chan struct{}, 1), alerts: map[Labels]Alert{}}
}

// Address returns the address of the Alertmanager, without credentials.
func (s *Sender) Address() string { return s.client.Address() }

// IsUp reports whether the last delivery succeeded.
func (s *Sender) IsUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isUp
}

// Submit stores alerts, the result of Tracker.CollectAlerts. A new alert, a resolution or a new cause is sent at once,
// and any other change with the next resend.
func (s *Sender) Submit(alerts []Alert) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hasChanged := false
	for _, alert := range alerts {
		previous, exists := s.alerts[alert.Labels]
		if !exists || previous.IsResolved() != alert.IsResolved() || previous.Annotations.Cause != alert.Annotations.Cause {
			hasChanged = true
		}
		s.alerts[alert.Labels] = alert
	}
	if hasChanged {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

// TakeActiveAlerts returns the alerts that Alertmanager held when Run first reached it. It returns each alert once.
func (s *Sender) TakeActiveAlerts() []Alert {
	s.mu.Lock()
	defer s.mu.Unlock()
	alerts := s.activeAlerts
	s.activeAlerts = nil
	return alerts
}

// Run delivers alerts until ctx ends. It does not resolve them on return, because the incidents may continue.
func (s *Sender) Run(ctx context.Context) {
	retryDelays := retryBackoff.NewSequence()
	hasListed := false
	for ctx.Err() == nil {
		if !hasListed {
			hasListed = s.loadActiveAlerts(ctx)
		}
		err := s.deliverAlerts(ctx)
		if ctx.Err() != nil {
			break
		}
		s.recordResult(err)
		if err != nil {
			delay := retryDelays.NextBackOff()
			slog.Debug("retry", "operation", "post alerts", "delay", delay, "error", err)
			debuglog.IgnoreError("wait before posting alerts", wait.Sleep(ctx, delay))
			continue
		}
		retryDelays.Reset()
		select {
		case <-s.changed:
		case <-time.After(resendInterval):
		case <-ctx.Done():
		}
	}
	flushCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	if len(s.listAlerts()) > 0 {
		debuglog.IgnoreError("post alerts at shutdown", s.deliverAlerts(flushCtx))
	}
}

// loadActiveAlerts sets activeAlerts. It returns false if the request should be retried.
func (s *Sender) loadActiveAlerts(ctx context.Context) (isDone bool) {
	alerts, err := s.client.listActiveAlerts(ctx)
	debuglog.IgnoreError("list active alerts", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.activeAlerts = alerts
	return !errors.Is(err, errUnavailable)
}

// deliverAlerts posts every stored alert. Without alerts it posts an empty list, so that a wrong URL is reported before the first incident.
func (s *Sender) deliverAlerts(ctx context.Context) error {
	alerts := s.listAlerts()
	if len(alerts) == 0 {
		return s.client.postAlerts(ctx, []Alert{})
	}
	for batch := range slices.Chunk(alerts, maxBatchSize) {
		if err := s.client.postAlerts(ctx, addExpiry(batch, time.Now().Add(alertLifetime))); err != nil {
			return err
		}
		s.deleteResolutions(batch)
	}
	return nil
}

// listAlerts returns the alerts to post, after it deletes the resolutions that are older than resolvedRetention.
func (s *Sender) listAlerts() []Alert {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.alerts, func(_ Labels, alert Alert) bool {
		return alert.IsResolved() && time.Since(alert.EndsAt) > resolvedRetention
	})
	return slices.Collect(maps.Values(s.alerts))
}

func addExpiry(alerts []Alert, expiresAt time.Time) []Alert {
	alerts = slices.Clone(alerts)
	for i := range alerts {
		if !alerts[i].IsResolved() {
			alerts[i].EndsAt = expiresAt
		}
	}
	return alerts
}

// deleteResolutions deletes the resolved alerts in delivered, unless Submit has replaced them during the request.
// A resolution is sent only once, so that it does not repeatedly end an alert that another replica still fires.
func (s *Sender) deleteResolutions(delivered []Alert) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, alert := range delivered {
		if alert.IsResolved() && s.alerts[alert.Labels].EndsAt.Equal(alert.EndsAt) {
			delete(s.alerts, alert.Labels)
		}
	}
}

func (s *Sender) recordResult(err error) {
	s.mu.Lock()
	wasFailing := s.isFailing
	s.isUp, s.isFailing = err == nil, err != nil
	s.mu.Unlock()
	switch {
	case err != nil && !wasFailing:
		s.notify(fmt.Sprintf("Cannot deliver alerts: %v. Retrying with backoff.", err))
	case err == nil && wasFailing:
		s.notify(fmt.Sprintf("The Alertmanager at %s accepts alerts again.", s.Address()))
	}
}
