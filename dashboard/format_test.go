package dashboard

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLargeCountsAreShortened(t *testing.T) {
	for n, want := range map[int]string{999: "999", 1000: "1k", 1260: "1.3k", 9990: "10k", 999_600: "1M"} {
		assert.Equal(t, want, compact(n))
	}
}

func shown(p payload) string {
	var b strings.Builder
	for _, s := range p.Spans {
		b.WriteString(s.Text)
	}
	return b.String()
}

func TestJSONIsLaidOutAsTheStandardLibraryWould(t *testing.T) {
	for _, text := range []string{`1e999`, `"a"`, ` [ ] `, `{"a\"":{ },"b":[1,[2,"\\",":"],null],"a\"":-0.10}`} {
		var want bytes.Buffer
		require.NoError(t, json.Indent(&want, []byte(strings.TrimSpace(text)), "", "  "))
		assert.Equal(t, want.String(), shown(layOut([]byte("\ufeff"+text))))
	}
}

func TestAHugeOrDeepPayloadMakesASmallPage(t *testing.T) {
	const depth = 9000
	for kind, body := range map[string]string{
		"JSON":   strings.Repeat("[", depth) + strings.Repeat(`"é",`, 1<<20) + "1" + strings.Repeat("]", depth),
		"text":   strings.Repeat("€", 1<<20),
		"binary": strings.Repeat("\x00", 1<<20),
	} {
		p := layOut([]byte(body))
		assert.Equal(t, kind, p.Kind)
		assert.Less(t, p.Shown, p.Size)
		assert.Less(t, len(shown(p)), 2<<20)
	}
}
