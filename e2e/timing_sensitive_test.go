package e2e

import "testing"

// These tests need consumers with a constant rate, so they run together before the CPU-bound tests.
func TestTimingSensitive(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"AdviceCommandsResolveIncidents":              testAdviceCommandsResolveIncidents,
		"ScanOfAutoDeleteSingleActiveAndStreamQueues": testScanOfAutoDeleteSingleActiveAndStreamQueues,
		"ScaleGuards":                          testScaleGuards,
		"BuiltInRunbooksResolveScenarios":      testBuiltInRunbooksResolveScenarios,
		"TUIAppliesPrefetchAdvice":             testTUIAppliesPrefetchAdvice,
		"AdaptiveReplayBoundsDestinationDepth": testAdaptiveReplayBoundsDestinationDepth,
		"ReplayObeysRateAndBudget":             testReplayObeysRateAndBudget,
	} {
		t.Run(name, test)
	}
}
