package admin

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millpond-go/millpond"
)

// An import sends this many letters, or bytes of payload, at a time.
const importLetters, importBytes = 256, 8 << 20

// ExportDeadLetters writes what millpond.DeadLetters.List yields as JSON Lines,
// with one Write for each. It keeps header types, binary payloads and AMQP
// properties. It returns how many it wrote, also with an error.
func ExportDeadLetters(w io.Writer, dead iter.Seq2[millpond.DeadLetter, error]) (n int, err error) {
	encoder := json.NewEncoder(w)
	for letter, err := range dead {
		if err == nil {
			err = encoder.Encode(newRecord(letter))
		}
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

// ImportParams says how to import.
type ImportParams struct {
	// DryRun checks the input and adds nothing.
	DryRun bool
	// OnProgress may be nil.
	OnProgress func(Progress)
}

// ImportDeadLetters adds what [ExportDeadLetters] wrote to a queue's dead
// letters. It checks every line before it adds any, for which it keeps a copy
// in a temporary file. It returns how many were confirmed, also with an error.
func ImportDeadLetters(ctx context.Context, store *millpond.DeadLetters, queue string, r io.Reader, params ImportParams) (n int, err error) {
	// A mistyped name must not become a new queue.
	if _, err := store.Count(ctx, queue); err != nil {
		return 0, err
	}
	spool, err := os.CreateTemp("", "millpond-import-")
	if err != nil {
		return 0, err
	}
	defer os.Remove(spool.Name())
	defer spool.Close()

	total := 0
	for _, err := range readRecords(io.TeeReader(r, spool)) {
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return 0, err
		}
		total++
	}
	if params.DryRun {
		return total, nil
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	var batch []millpond.DeadLetter
	size := 0
	for letter, err := range readRecords(spool) {
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return n, err
		}
		batch, size = append(batch, letter), size+len(letter.Delivery.Body)
		if len(batch) < importLetters && size < importBytes && n+len(batch) < total {
			continue
		}
		// A batch that has begun is finished, so that the count is exact.
		if err := store.Add(context.WithoutCancel(ctx), queue, batch...); err != nil {
			return n, err
		}
		n, batch, size = n+len(batch), batch[:0], 0
		if params.OnProgress != nil {
			params.OnProgress(Progress{Step: "importing", Done: n, Total: total})
		}
	}
	return n, nil
}

func readRecords(r io.Reader) iter.Seq2[millpond.DeadLetter, error] {
	return func(yield func(millpond.DeadLetter, error) bool) {
		lines := bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		for number := 1; ; number++ {
			line, readErr := lines.ReadBytes('\n')
			if readErr != nil && !errors.Is(readErr, io.EOF) {
				yield(millpond.DeadLetter{}, readErr)
				return
			}
			if line = bytes.TrimSpace(line); len(line) > 0 {
				letter, err := parseRecord(line)
				if err != nil {
					err = fmt.Errorf("line %d is not an exported dead letter, one JSON object to a line: %w", number, err)
				}
				if !yield(letter, err) {
					return
				}
			}
			if readErr != nil {
				return
			}
		}
	}
}

// ReasonCount is how many dead letters share a cause and a reason.
type ReasonCount struct {
	Count  int    `json:"count"`
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
	// Last is when the latest of them became a dead letter.
	Last time.Time `json:"last,omitzero"`
}

// CountByReason groups what millpond.DeadLetters.List yields, commonest first.
func CountByReason(dead iter.Seq2[millpond.DeadLetter, error]) ([]ReasonCount, error) {
	groups, index := []ReasonCount{}, map[ReasonCount]int{}
	for letter, err := range dead {
		if err != nil {
			return nil, err
		}
		key := ReasonCount{Cause: letter.Cause, Reason: letter.Reason}
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, key)
		}
		group := &groups[index[key]]
		if group.Count++; letter.At.After(group.Last) {
			group.Last = letter.At.UTC()
		}
	}
	slices.SortStableFunc(groups, func(a, b ReasonCount) int { return cmp.Compare(b.Count, a.Count) })
	return groups, nil
}
