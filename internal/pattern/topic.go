// Package pattern compares texts that need not be equal: routing keys with
// wildcards, and reasons with ids in them. It does no I/O, and keeps no state.
//
// A reason's [Shape] depends on that reason alone, so one example selects its
// whole group, in any process. Taking a text apart loses none of its bytes.
package pattern

import "strings"

// MatchesTopic tells whether a topic exchange would route key to a binding of
// this pattern, in which "*" is one word and "#" any number.
func MatchesTopic(pattern, key string) bool {
	keyWords := words(key)
	// matched[i] says whether the pattern so far matches the first i words.
	matched := make([]bool, len(keyWords)+1)
	matched[0] = true
	for _, word := range words(pattern) {
		next := make([]bool, len(matched))
		for i := range next {
			if word == "#" {
				next[i] = matched[i] || i > 0 && next[i-1]
			} else {
				next[i] = i > 0 && matched[i-1] && (word == "*" || word == keyWords[i-1])
			}
		}
		matched = next
	}
	return matched[len(keyWords)]
}

// words follows RabbitMQ, for which the empty key has none.
func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}
