package broker_test

import (
	"os"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestMain(m *testing.M) { os.Exit(brokertest.RunTests(m)) }
