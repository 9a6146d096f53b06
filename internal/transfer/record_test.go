package transfer

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func pinnedExport(t *testing.T) []byte {
	t.Helper()
	file, err := os.ReadFile("testdata/export.jsonl")
	require.NoError(t, err)
	return file
}

// Users keep their exports, so the file's lines must never change.
func TestAnExportIsReadAndWrittenAgainUnchanged(t *testing.T) {
	for text := range bytes.Lines(pinnedExport(t)) {
		m, err := parseFileRecord(text)
		require.NoError(t, err)
		l, err := newFileRecord(m)
		require.NoError(t, err)
		again, err := json.Marshal(l)
		require.NoError(t, err)
		assert.JSONEq(t, string(text), string(again))
	}
}

func TestAFileIsReadHoweverItWasSaved(t *testing.T) {
	file := string(pinnedExport(t))
	var array bytes.Buffer
	require.NoError(t, json.Indent(&array, []byte("["+strings.ReplaceAll(strings.TrimSpace(file), "\n", ",")+"]"), "", "  "))
	for name, saved := range map[string]string{
		"as it is": file, "by Notepad": "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n\r\n"), "by jq -s": array.String(),
	} {
		in, err := ReadImport(t.Context(), strings.NewReader(saved), false)
		require.NoError(t, err, name)
		assert.Equal(t, map[Kind]int{Delay: 1, Retry: 1, Held: 1, Parked: 1, Keyed: 1, Schedule: 1, DeadLetter: 1}, in.Found, name)
		in.Close()
	}
}

func TestSkippingWhatIsOverdueKeepsAScheduleAndItsBeat(t *testing.T) {
	in := &Import{skipOverdue: true}
	var kinds []Kind
	for text := range bytes.Lines(pinnedExport(t)) {
		m, err := in.parse(text)
		require.NoError(t, err)
		kinds = append(kinds, m.kind)
		if m.kind == Schedule {
			assert.Equal(t, "09:17:00", m.due().UTC().Format("15:04:05"))
			assert.Greater(t, m.due().Year(), 2020)
		}
	}
	assert.Equal(t, []Kind{Overdue, Overdue, Overdue, Overdue, Overdue, Schedule, DeadLetter}, kinds)
}

func TestABadLineIsRefusedWithItsNumberAndTheCause(t *testing.T) {
	const delay = `"due": "2020-01-01T00:00:00Z", "mode": "hold", "routing_key": "q", "payload": ""`
	for fields, want := range map[string]string{
		`"cause": "failed", "payload": ""`:                                                   `use "dead import"`,
		`"kind": "later", ` + delay:                                                          `"kind" is "later"`,
		`"kind": "delay", "colour": 1, ` + delay:                                             `"colour"`,
		`"kind": "delay", "failures": "2", ` + delay:                                         `"failures" is a JSON string`,
		`"kind": "delay", "mode": "hold", "routing_key": "q", "payload": ""`:                 `no "due"`,
		`"kind": "delay", "due": "2020-01-01T00:00:00Z", "mode": "hold", "routing_key": "q"`: `no "payload"`,
		`"kind": "delay", ` + delay + `, "due": "2020-01-01 09:00"`:                          `with its offset`,
		`"kind": "delay", ` + delay + `, "due": "2999-01-01T00:00:00Z"`:                      `3650 days`,
		`"kind": "delay", ` + delay + `, "mode": "queue"`:                                    `"queue", which it needs`,
		`"kind": "delay", ` + delay + `, "routing_key": ""`:                                  `neither`,
		`"kind": "delay", "properties": {"expiration": "1h"}, ` + delay:                      `its expiration is "1h"`,
		`"kind": "retry", ` + delay:                                                          `no "queue"`,
		`"kind": "key", ` + delay:                                                            `"keyed", which they need`,
		`"kind": "key", "keyed": {"topic": "t", "key": ""}, ` + delay:                        `the key is empty`,
		`"kind": "schedule", "keyed": {"topic": "t", "key": "k", "rule": "often"}, ` + delay: `"often"`,
		`"kind": "dead_letter", "queue": "q", "cause": "bored", "payload": ""`:               `"cause" is "bored"`,
	} {
		_, err := ReadImport(t.Context(), strings.NewReader(string(pinnedExport(t))+"{"+fields+"}"), false)
		assert.ErrorContains(t, err, "line 8: ", fields)
		assert.ErrorContains(t, err, want, fields)
	}
}
