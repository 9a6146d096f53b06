package index

import (
	"strings"

	"github.com/millpond-go/millpond/internal/codec"
)

// The kinds of change in a chunk. Each but a receipt is followed by one text, and
// so must any kind that a later release adds: a reader skips what it does not know.
const (
	changeTopic   = 'T' // names the topic of the changes that follow
	changePut     = 'P'
	changeRemove  = 'D'
	changeReceipt = 'R'
)

// notePrefix starts the text of a changeTopic that is really a note.
const notePrefix = "\xff\xff"

// changes encodes what has happened to an index since its last chunk.
type changes struct {
	encoded []byte
	// topic is the one that encoded last named, if hasTopic.
	topic    string
	hasTopic bool
}

func (c *changes) add(topic string, kind byte, text string) {
	if !c.hasTopic || c.topic != topic {
		c.encoded = codec.AppendText(append(c.encoded, changeTopic), topic)
		c.topic = topic
		c.hasTopic = true
	}
	c.encoded = codec.AppendText(append(c.encoded, kind), text)
}

func (c *changes) addReceipt(bundle uint64, results string) {
	c.encoded = codec.AppendText(codec.AppendFixed(append(c.encoded, changeReceipt), bundle), results)
}

func (c *changes) addNote(name string, n note) {
	text := codec.AppendFixed(codec.AppendText([]byte(notePrefix), name), uint64(n.until))
	c.encoded = codec.AppendText(append(c.encoded, changeTopic), string(text)+n.value)
	c.hasTopic = false
}

// take returns the changes and starts afresh. What it returns names its own
// topics, so that of several calls can be joined.
func (c *changes) take() []byte {
	encoded := c.encoded
	*c = changes{}
	return encoded
}

// change is one change as it is read from a chunk.
type change struct {
	kind   byte
	bundle uint64 // of a receipt
	text   string
}

func readChange(r *codec.Reader) change {
	c := change{kind: r.Byte()}
	if c.kind == changeReceipt {
		c.bundle = r.Fixed()
	}
	c.text = r.Text()
	return c
}

// note returns the note that a change holds, if it holds one.
func (c change) note() (name string, n note, isNote bool) {
	text, isNote := strings.CutPrefix(c.text, notePrefix)
	if c.kind != changeTopic || !isNote {
		return "", note{}, false
	}
	r := codec.Reader{Rest: strings.Clone(text)}
	name = r.Text()
	n.until = int64(r.Fixed())
	n.value = r.Rest
	return name, n, true
}

// splitChanges cuts encoded changes into runs of about size bytes, each of which names its own topic.
func splitChanges(encoded []byte, size int) (runs [][]byte) {
	if len(encoded) <= size {
		return [][]byte{encoded}
	}
	var run, topic []byte
	for r := (&codec.Reader{Rest: string(encoded)}); r.More(); {
		start := len(encoded) - len(r.Rest)
		c := readChange(r)
		whole := encoded[start : len(encoded)-len(r.Rest)]
		if len(run) > 0 && len(run)+len(whole) > size {
			runs = append(runs, run)
			run = append([]byte(nil), topic...)
		}
		if c.kind == changeTopic {
			topic = whole
		}
		run = append(run, whole...)
	}
	return append(runs, run)
}
