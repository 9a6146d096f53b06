package wording

import (
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the candidate that name was most likely meant to be, or "".
// Failing a slip of the fingers, that is the first one that has name in it.
func Nearest(name string, candidates []string) string {
	var nearest, containing string
	lower := strings.ToLower(name)
	length := utf8.RuneCountInString(name)
	// Two letters that are swapped count as two.
	best := min(max(2, length/4), length-1) + 1
	for _, candidate := range candidates {
		if candidate == name {
			continue
		}
		if distance := levenshtein.ComputeDistance(lower, strings.ToLower(candidate)); distance < best {
			best = distance
			nearest = candidate
		}
		if containing == "" && length > 2 && strings.Contains(strings.ToLower(candidate), lower) {
			containing = candidate
		}
	}
	if nearest == "" {
		return containing
	}
	return nearest
}
