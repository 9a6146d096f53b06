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

// Shape is a text taken apart: its ids, numbers and names, and what stands round them.
type Shape struct {
	// fixed has one item more than variable, and the two alternate.
	fixed    []string
	variable []string
}

// ShapeOf takes a text apart.
func ShapeOf(text string) Shape {
	var shape Shape
	var addresses [][]int
	if strings.Contains(text, "@") {
		addresses = mailAddress.FindAllStringIndex(text, -1)
	}
	fixedFrom := 0
	for i := 0; i < len(text); {
		start, end := variableAt(text, i)
		if len(addresses) > 0 && addresses[0][0] < end {
			start = max(addresses[0][0], i)
			end = addresses[0][1]
			addresses = addresses[1:]
		}
		if start < end {
			shape.add(text[fixedFrom:start], text[start:end])
			fixedFrom = end
		}
		i = end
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

// variableAt looks at the UUID, word or other byte at text[i]. It returns the bounds
// of the variable part that this is or introduces, or else its own end twice.
func variableAt(text string, i int) (start, end int) {
	end = i
	for end < len(text) && (isLetter(text[end]) || isDigit(text[end])) {
		end++
	}
	before, word, after := text[:i], text[i:end], text[end:]
	switch {
	case word == "":
		return i + 1, i + 1
	case len(word) == 8 && len(text) >= i+uuidLength && uuid.Validate(text[i:i+uuidLength]) == nil:
		return i, i + uuidLength
	case looksRandom(word), strings.ContainsAny(word, "0123456789") && !isStatus(before, word, after):
		return i, end
	}
	nameStart, nameEnd := nameAfter(before, word, after)
	return end + nameStart, end + nameEnd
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

// Key is equal for texts that differ only in ids, numbers and names.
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
