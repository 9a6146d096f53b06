package wording

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// IsInert is false of controls, and of the marks that reorder text. Joiners
// stay, because scripts and emoji need them.
func IsInert(r rune) bool { return unicode.IsGraphic(r) || unicode.Is(unicode.Join_Control, r) }

// Safe spells out whatever is not plain text on one line.
func Safe(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; IsInert(r) && utf8.ValidString(piece) {
			b.WriteString(piece)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(piece), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

var urlPassword = regexp.MustCompile(`(\w://[^:/\s]*:).*@`)

// WithoutPasswords covers a URL that was typed in the wrong place, which an error would quote.
func WithoutPasswords(text string) string { return urlPassword.ReplaceAllString(text, "${1}xxxxx@") }
