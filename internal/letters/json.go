package letters

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const byteOrderMark = "\ufeff"

// ReadJSON passes to each every value of a stream in UTF-8, and every item of an array
// in it. An error names the line on which its value starts.
func ReadJSON(r io.Reader, each func(json.RawMessage) error) error {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(len(byteOrderMark))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case string(start) == byteOrderMark:
		_, _ = buffered.Discard(len(start))
	case bytes.HasPrefix(start, []byte{0xff, 0xfe}), bytes.IndexByte(start, 0) >= 0:
		return errors.New("it is in UTF-16: save it as UTF-8")
	}
	input := &lineCounter{Reader: buffered}
	stream := &stream{Decoder: json.NewDecoder(input), input: input}
	for stream.More() {
		read := stream.value
		if stream.atArray() {
			read = stream.array
		}
		if err := read(each); err != nil {
			return err
		}
	}
	// More is false after a read error and at a stray bracket too.
	if _, err := stream.Token(); !errors.Is(err, io.EOF) {
		return stream.locate(err, nil)
	}
	return nil
}

// stream is a JSON decoder that can tell on which line an error is.
type stream struct {
	*json.Decoder
	input *lineCounter
}

// atArray follows More, which skips white space.
func (s *stream) atArray() bool {
	var first [1]byte
	_, _ = s.Buffered().Read(first[:])
	return first[0] == '['
}

func (s *stream) value(each func(json.RawMessage) error) error {
	var value json.RawMessage
	if err := s.Decode(&value); err != nil {
		return s.locate(fmt.Errorf("it is not JSON: %w", err), nil)
	}
	if err := each(value); err != nil {
		return s.locate(err, value)
	}
	return nil
}

func (s *stream) array(each func(json.RawMessage) error) error {
	_, _ = s.Token() // The opening bracket, which atArray saw.
	for s.More() {
		if err := s.value(each); err != nil {
			return err
		}
	}
	if _, err := s.Token(); err != nil {
		return s.locate(fmt.Errorf("the array does not end: %w", err), nil)
	}
	return nil
}

// locate names the line of the value that was just decoded, or else of the one that comes next.
func (s *stream) locate(err error, decoded json.RawMessage) error {
	ahead, _ := io.ReadAll(s.Buffered())
	if decoded == nil {
		ahead = bytes.TrimLeft(ahead, " \t\r\n")
	}
	line := 1 + s.input.lines - countLines(ahead) - countLines(decoded)
	return fmt.Errorf("line %d: %w", line, err)
}

// lineCounter counts the lines that are read through it.
type lineCounter struct {
	io.Reader
	lines int
}

func (c *lineCounter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.lines += countLines(p[:n])
	return n, err
}

func countLines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }
