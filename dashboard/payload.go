package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millpond-go/millpond/internal/wording"
)

const (
	// A page shows this much of a payload. An export has all of it.
	shownText   = 128 << 10
	shownBinary = 16 << 10
	// deepestIndent keeps deeply nested JSON from growing by the square of its size.
	deepestIndent = 24
	jsonSpace     = " \t\r\n"
)

var byteOrderMark = []byte("\ufeff")

// payload is a message's body, laid out for people.
type payload struct {
	// Kind is "JSON", "text" or "binary".
	Kind        string
	Size, Shown int
	Spans       []span
}

func layOut(body []byte) payload {
	if isBinary(body) {
		shown := body[:min(len(body), shownBinary)]
		return payload{Kind: "binary", Size: len(body), Shown: len(shown), Spans: []span{{Text: hex.Dump(shown)}}}
	}
	shown := startOf(body, shownText)
	p := payload{Kind: "text", Size: len(body), Shown: len(shown)}
	if json.Valid(bytes.TrimPrefix(body, byteOrderMark)) {
		p.Kind = "JSON"
		p.Spans = layOutJSON(strings.TrimPrefix(shown, string(byteOrderMark)))
	} else {
		p.Spans = []span{{Text: lines(shown)}}
	}
	return p
}

func isBinary(body []byte) bool {
	return !utf8.Valid(body) || bytes.ContainsFunc(body, func(r rune) bool { return r < ' ' && r != '\x1b' && !unicode.IsSpace(r) })
}

// startOf cuts UTF-8 between two characters.
func startOf(text []byte, most int) string {
	return strings.ToValidUTF8(string(text[:min(len(text), most)]), "")
}

// preview is the start of a body, for one line of a list.
func preview(body []byte) string {
	const most = 160
	if isBinary(body) {
		return counted(len(body), "byte") + " of binary data"
	}
	return strings.Join(strings.Fields(startOf(body, most)), " ")
}

// layOutJSON indents the start of valid JSON. It changes no token, so numbers
// keep their digits and objects their order.
func layOutJSON(rest string) (spans []span) {
	depth := 0
	newLine := func() string { return "\n" + strings.Repeat("  ", min(depth, deepestIndent)) }
	for rest = strings.TrimLeft(rest, jsonSpace); rest != ""; {
		token := firstToken(rest)
		rest = strings.TrimLeft(rest[len(token):], jsonSpace)
		next := span{Text: token}
		switch {
		case token == "{" || token == "[":
			if strings.HasPrefix(rest, "}") || strings.HasPrefix(rest, "]") {
				next.Text += rest[:1]
				rest = strings.TrimLeft(rest[1:], jsonSpace)
				break
			}
			depth++
			next.Text += newLine()
		case token == "}" || token == "]":
			depth--
			next.Text = newLine() + token
		case token == ",":
			next.Text += newLine()
		case token == ":":
			next.Text += " "
		case strings.HasPrefix(rest, ":"):
			next = span{Class: "json-key", Text: wording.Safe(token)}
		case token[0] == '"':
			next = span{Class: "json-string", Text: wording.Safe(token)}
		default:
			next.Class = "json-literal"
		}
		spans = append(spans, next)
	}
	return spans
}

func firstToken(text string) string {
	if text[0] == '"' {
		for i := 1; i < len(text); i++ {
			switch text[i] {
			case '\\':
				i++
			case '"':
				return text[:i+1]
			}
		}
		return text
	}
	if end := strings.IndexAny(text, "{}[],:"+jsonSpace); end >= 0 {
		return text[:max(end, 1)]
	}
	return text
}
