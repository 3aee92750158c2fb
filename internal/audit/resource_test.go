package audit

import (
	"encoding/json"
	"testing"
)

func TestResourceKeepsStoredFormat(t *testing.T) {
	for stored, expected := range map[string]Resource{
		`"the holding queue spillway.park.q.id"`: {Kind: ResourceHoldingQueue, Name: "spillway.park.q.id"},
		`"the shovel spillway.shovel.id"`:        {Kind: ResourceShovel, Name: "spillway.shovel.id"},
		`"a temporary prefetch of 5 on a on b"`:  {Kind: ResourcePrefetchLease, Name: "a on b", Prefetch: "5"},
		`"a future resource"`:                    {Name: "a future resource"},
	} {
		var actual Resource
		if err := json.Unmarshal([]byte(stored), &actual); err != nil || actual != expected {
			t.Errorf("%s: decoded %#v, error = %v", stored, actual, err)
		}
		if encoded, err := json.Marshal(expected); err != nil || string(encoded) != stored {
			t.Errorf("%s: encoded %s, error = %v", stored, encoded, err)
		}
	}
}
