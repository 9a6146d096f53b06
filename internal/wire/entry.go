package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// headerEntry is of format version 3.
const headerEntry = headerPrefix + "entry"

// Entry says under which key a dispatcher has released a message. Its retries keep it.
type Entry struct {
	// Due is the time of the message or the tick, in Unix milliseconds.
	Due int64
	// Key is empty if the message had none.
	Topic, Key string
	// Rule is empty for a single message.
	Rule string
}

// String is "<due>,<length>:<topic>,<length>:<key>,<rule>".
func (e Entry) String() string {
	if e.Key == "" {
		return ""
	}
	return fmt.Sprintf("%d,%d:%s,%d:%s,%s", e.Due, len(e.Topic), e.Topic, len(e.Key), e.Key, e.Rule)
}

// ReadEntry returns zero for a header that is absent or makes no sense.
func ReadEntry(value Field) Entry {
	dueText, rest, found := strings.Cut(Text(value), ",")
	if !found {
		return Entry{}
	}
	due, err := strconv.ParseInt(dueText, 10, 64)
	topic, rest := cutCounted(rest)
	key, rule := cutCounted(rest)
	if err != nil || key == "" {
		return Entry{}
	}
	return Entry{Due: due, Topic: topic, Key: key, Rule: rule}
}

// cutCounted takes "<length>:<text>," off the front. If that is not there, both results are empty.
func cutCounted(all string) (text, rest string) {
	lengthText, rest, _ := strings.Cut(all, ":")
	length, err := strconv.Atoi(lengthText)
	if err != nil || length < 0 || length >= len(rest) {
		return "", ""
	}
	return rest[:length], rest[length+1:]
}
