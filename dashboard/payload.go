package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"regexp"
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
		p.Spans = []span{{Text: wording.SafeLines(shown)}}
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

// jsonToken is a string, which may be cut short, an empty object or array, a mark, or a literal.
var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*(?:"\s*:|"?)|\{\s*\}|\[\s*\]|[{}\[\],]|[^{}\[\],\s]+`)

// layOutJSON indents the start of valid JSON. It changes no token, so numbers
// keep their digits and objects their order.
func layOutJSON(text string) (spans []span) {
	depth := 0
	newLine := func() string { return "\n" + strings.Repeat("  ", min(depth, deepestIndent)) }
	for _, token := range jsonToken.FindAllString(text, -1) {
		switch last := len(token) - 1; {
		case token == "{" || token == "[":
			depth++
			spans = append(spans, span{Text: token + newLine()})
		case token == "}" || token == "]":
			depth--
			spans = append(spans, span{Text: newLine() + token})
		case token == ",":
			spans = append(spans, span{Text: token + newLine()})
		case token[0] == '{' || token[0] == '[':
			spans = append(spans, span{Text: token[:1] + token[last:]})
		case token[last] == ':':
			spans = append(spans, span{Class: "json-key", Text: wording.Safe(strings.TrimSpace(token[:last]))}, span{Text: ": "})
		case token[0] == '"':
			spans = append(spans, span{Class: "json-string", Text: wording.Safe(token)})
		default:
			spans = append(spans, span{Class: "json-literal", Text: token})
		}
	}
	return spans
}
