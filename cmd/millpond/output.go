package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/millpond-go/millpond/internal/wording"
)

// output is standard output. Every way of writing to it escapes what a
// terminal would act on, since messages, reasons and names come from anywhere.
type output struct {
	w *bufio.Writer
}

func newOutput(w io.Writer) *output { return &output{bufio.NewWriter(w)} }

// flush returns the first error of any write.
func (o *output) flush() error { return o.w.Flush() }

// linef writes one line.
func (o *output) linef(format string, args ...any) error {
	_, err := fmt.Fprintln(o.w, wording.Safe(fmt.Sprintf(format, args...)))
	return err
}

// say is linef where a failed write may wait until flush.
func (o *output) say(format string, args ...any) { _ = o.linef(format, args...) }

// table aligns rows in columns, indented.
func (o *output) table(rows [][]string) {
	w := tabwriter.NewWriter(o.w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = wording.Safe(cell)
		}
		fmt.Fprintln(w, "  "+strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	_ = w.Flush()
}

// facts is a table of names and values, without the values that are empty.
func (o *output) facts(rows [][]string) {
	o.table(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

// printTable is table with a row for each item, under a header if there is one.
func printTable[T any](out *output, items []T, row func(T) []string, header ...string) {
	var rows [][]string
	if header != nil {
		rows = append(rows, header)
	}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	out.table(rows)
}

func (o *output) unseen(what []string) {
	for _, text := range what {
		o.say("Could not see %s", text)
	}
}

// Write writes JSON, with \u escapes for what a terminal would act on. data must split no character.
func (o *output) Write(data []byte) (int, error) {
	for _, r := range string(data) {
		if r == '\n' || wording.IsInert(r) {
			_, _ = o.w.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(o.w, `\u%04x`, unit)
		}
	}
	_, err := o.w.Write(nil)
	return len(data), err
}

// report writes a result as JSON or, by calling asText, for people.
func report[T any](a *app, result T, asText func()) {
	a.progress.clear()
	if !a.json {
		asText()
		return
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(result) // A failed write shows in flush.
}

// printArray writes items as they come, as one JSON array of their views.
func printArray[T, V any](out *output, items iter.Seq2[T, error], view func(T) V) error {
	opening := "[\n"
	closing := "[]\n"
	for item, err := range items {
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(view(item))
		if err != nil {
			return err
		}
		if _, err := out.Write(append([]byte(opening), encoded...)); err != nil {
			return err
		}
		opening = ",\n"
		closing = "\n]\n"
	}
	_, err := out.Write([]byte(closing))
	return err
}

// printRows writes a line for each item as it comes, under a header, or else says that there are none.
func printRows[T any](out *output, items iter.Seq2[T, error], header, none string, row func(T) string) error {
	empty := true
	for item, err := range items {
		if err != nil {
			return err
		}
		if empty {
			out.say("%s", header)
		}
		empty = false
		if err := out.linef("%s", row(item)); err != nil {
			return err
		}
	}
	if empty {
		out.say("%s", none)
	}
	return nil
}

// note is for people, beside whatever standard output carries.
func (a *app) note(format string, args ...any) {
	a.progress.clear()
	fmt.Fprintln(os.Stderr, wording.Safe(fmt.Sprintf(format, args...)))
}

// stamp is a time in the local zone, or "-" for none.
func stamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime + " MST")
}

func didOrWould(dryRun bool, did, would string) string {
	if dryRun {
		return would
	}
	return did
}
