package text

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const (
	// charactersPerEdit and maxEditDistance define a near match: one edit for every 3 characters of the name, and at most 3 edits.
	charactersPerEdit = 3
	maxEditDistance   = 3
	// minSubstringLength is the number of characters from which a name matches a candidate that contains it.
	minSubstringLength = 3
	// maxListedCandidates keeps an error message on one line.
	maxListedCandidates = 8
)

// SuggestName returns the last clause of an error about an unknown name: "did you mean" with a near match,
// otherwise a list of the candidates, or fallback if there are no candidates.
func SuggestName(name string, candidates []string, fallback string) string {
	if len(candidates) == 0 {
		return fallback
	}
	match := findNearMatch(name, candidates)
	if match == "" {
		return "valid names: " + FormatList(candidates, maxListedCandidates)
	}
	return fmt.Sprintf("did you mean %q?", match)
}

// findNearMatch returns the candidate that is most similar to name, or "" if none is a near match.
// It ignores case and the leading dashes of a flag.
func findNearMatch(name string, candidates []string) string {
	name = normalizeName(name)
	length := utf8.RuneCountInString(name)
	allowedDistance := min(max(1, length/charactersPerEdit), maxEditDistance, length-1)
	match, minDistance := "", math.Inf(1)
	for _, candidate := range candidates {
		normalized := normalizeName(candidate)
		distance := float64(levenshtein.ComputeDistance(name, normalized))
		if distance == 2 && isAnagram(name, normalized) {
			distance = 1 // a transposition counts as one edit
		}
		isNear := distance <= float64(allowedDistance)
		if length >= minSubstringLength && strings.Contains(normalized, name) {
			isNear = true
			distance = min(distance, 1.5) // a substring ranks between one edit and two edits
		}
		if isNear && distance < minDistance {
			match, minDistance = candidate, distance
		}
	}
	return match
}

func normalizeName(name string) string { return strings.ToLower(strings.TrimLeft(name, "-")) }

func isAnagram(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]rune(a))), slices.Sorted(slices.Values([]rune(b))))
}
