package amqpsink

import (
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

func TestFindUnsafeChange(t *testing.T) {
	planned := management.Settings{TTL: new(time.Hour), DeadLetterExchange: new("dlx")}
	for name, test := range map[string]struct {
		change   func(*management.Settings)
		isUnsafe bool
	}{
		"longer TTL":              {func(s *management.Settings) { s.TTL = new(2 * time.Hour) }, false},
		"removed TTL":             {func(s *management.Settings) { s.TTL = nil }, false},
		"new max-length":          {func(s *management.Settings) { s.MaxLength = new(int64(1)) }, false},
		"equal dead-letter route": {func(s *management.Settings) { s.DeadLetterExchange = new("dlx") }, false},
		"shorter TTL":             {func(s *management.Settings) { s.TTL = new(time.Minute) }, true},
		"new expires":             {func(s *management.Settings) { s.Expires = new(time.Hour) }, true},
		"no dead-letter route":    {func(s *management.Settings) { s.DeadLetterExchange = nil }, true},
		"new dead-letter key":     {func(s *management.Settings) { s.DeadLetterKey = new("key") }, true},
		"unknown key":             {func(s *management.Settings) { s.UnknownKeys = []string{"x-future"} }, true},
	} {
		current := planned
		test.change(&current)
		if key := findUnsafeChange(planned, current); (key != "") != test.isUnsafe {
			t.Errorf("%s: findUnsafeChange returned %q", name, key)
		}
	}
}

func TestWithLowestLimitsNeverRaisesALimit(t *testing.T) {
	merged := withLowestLimits(management.Settings{MaxLength: new(int64(10))}, management.Settings{MaxLength: new(int64(20)), MaxBytes: new(int64(500))})
	if *merged.MaxLength != 10 || *merged.MaxBytes != 500 {
		t.Errorf("max-length %d and max-length-bytes %d, expected 10 and 500", *merged.MaxLength, *merged.MaxBytes)
	}
}
