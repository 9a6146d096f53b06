package pattern

import (
	"strings"
	"unicode"

	"github.com/google/uuid"
)

// Wildcard stands for what differs among the texts of one shape.
const Wildcard = "*"

const (
	uuidLength = 36
	// A word this long that keeps changing case is a random id, even with no digit.
	randomWordLength = 20
	// joiners tie numbers into one: 1.5, 10.0.0.1:443, 2030-01-31T09:00:00.
	joiners = ".,:-_+"
)

// Shape is a text taken apart: its ids and numbers, and what stands round them.
type Shape struct {
	// fixed has one item more than variable, and the two alternate.
	fixed    []string
	variable []string
}

// ShapeOf takes a text apart.
func ShapeOf(text string) Shape {
	var shape Shape
	fixedFrom := 0
	for i := 0; i < len(text); {
		length, isVariable := token(text[i:])
		if isVariable {
			shape.add(text[fixedFrom:i], text[i:i+length])
			fixedFrom = i + length
		}
		i += length
	}
	shape.fixed = append(shape.fixed, text[fixedFrom:])
	return shape
}

func (s *Shape) add(before, variable string) {
	if len(s.variable) > 0 && len(before) == 1 && strings.Contains(joiners, before) {
		s.variable[len(s.variable)-1] += before + variable
		return
	}
	s.fixed = append(s.fixed, before)
	s.variable = append(s.variable, variable)
}

// token measures the UUID, word or single other byte with which text starts.
func token(text string) (length int, isVariable bool) {
	length = strings.IndexFunc(text, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	switch {
	case length == 0:
		return 1, false
	case length < 0:
		length = len(text)
	case length == 8 && len(text) >= uuidLength && uuid.Validate(text[:uuidLength]) == nil:
		return uuidLength, true
	}
	word := text[:length]
	return length, strings.ContainsAny(word, "0123456789") || looksRandom(word)
}

func looksRandom(word string) bool {
	if len(word) < randomWordLength {
		return false
	}
	capitals := 0
	for _, r := range word {
		if unicode.IsUpper(r) {
			capitals++
		}
	}
	// A name in camel case has fewer, and a shouted word has nothing else.
	return 4*capitals > len(word) && capitals < len(word)
}

// Key is equal for texts that differ only in ids and numbers.
func (s Shape) Key() string { return strings.Join(s.fixed, "\x00") }

// Merge replaces with the wildcard whatever differs in other, which has the same key.
func (s Shape) Merge(other Shape) {
	for i := range s.variable {
		if i >= len(other.variable) || s.variable[i] != other.variable[i] {
			s.variable[i] = Wildcard
		}
	}
}

// String puts the text together again.
func (s Shape) String() string {
	var b strings.Builder
	for i, fixed := range s.fixed {
		b.WriteString(fixed)
		if i < len(s.variable) {
			b.WriteString(s.variable[i])
		}
	}
	return b.String()
}
