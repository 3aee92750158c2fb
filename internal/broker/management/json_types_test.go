package management

import (
	"encoding/json"
	"testing"
)

func TestQueueDecodesErlangEmptyValues(t *testing.T) {
	const reply = `{"name":"q","arguments":[],"online":"","head_message_timestamp":"","messages_ready":null,"memory":1.5e3,
		"consumer_details":[{"channel_details":[],"arguments":[]}]}`
	var q Queue
	err := json.Unmarshal([]byte(reply), &q)
	if err != nil || q.Ready.Valid || q.Unacked.Valid || q.Memory.Value != 1500 || len(q.ConsumerDetails) != 1 {
		t.Errorf("decoded %+v with error %v", q, err)
	}
}
