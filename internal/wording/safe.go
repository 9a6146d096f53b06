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

var betweenBreaks = regexp.MustCompile(`[^\n\t]+`)

// SafeLines is Safe for text that is shown with its line breaks and tabs.
func SafeLines(text string) string {
	return betweenBreaks.ReplaceAllStringFunc(strings.ReplaceAll(text, "\r\n", "\n"), Safe)
}

var urlPassword = regexp.MustCompile(`(\w://[^:/\s]*:).*@`)

// ErrorText is an error's words, or "" for nil. It masks the password of a URL
// that was typed in the wrong place, which the error would quote.
func ErrorText(err error) string {
	if err == nil {
		return ""
	}
	return urlPassword.ReplaceAllString(strings.TrimPrefix(err.Error(), "millpond: "), "${1}xxxxx@")
}
