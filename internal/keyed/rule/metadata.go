package rule

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// The metadata keys of a rule. They travel through an outbox, and never to the broker.
const (
	ruleMetadata = "_millpond_rule"
	keyMetadata  = "_millpond_key"
	// madeMetadata is when the rule was attached, in Unix milliseconds.
	madeMetadata = "_millpond_made"
	// secondRuleMetadata notes that another rule was attached too, which Publish refuses.
	secondRuleMetadata = "_millpond_second_rule"
)

// These are keys in a context.
type (
	ruleInContext  struct{}
	topicInContext struct{}
)

// Attach writes a rule into a message's metadata.
func Attach(msg *message.Message, r Rule) {
	if msg.Metadata == nil {
		msg.Metadata = message.Metadata{}
	}
	if first, found := inMetadata(msg.Metadata); found && first != r {
		msg.Metadata[secondRuleMetadata] = r.String()
		return
	}
	msg.Metadata[ruleMetadata] = r.Text
	msg.Metadata[keyMetadata] = r.Key
	msg.Metadata[madeMetadata] = strconv.FormatInt(time.Now().UnixMilli(), 10)
}

// Made is when a message that is published at now got its rule. If it has come
// through an outbox, that is when its sender meant it to take effect.
func Made(metadata message.Metadata, now time.Time) time.Time {
	ms, err := strconv.ParseInt(metadata[madeMetadata], 10, 64)
	if err != nil || ms <= 0 || ms >= now.UnixMilli() {
		return now
	}
	return time.UnixMilli(ms)
}

// Detach removes any rule from metadata.
func Detach(metadata message.Metadata) {
	delete(metadata, ruleMetadata)
	delete(metadata, keyMetadata)
	delete(metadata, madeMetadata)
	delete(metadata, secondRuleMetadata)
}

func inMetadata(metadata message.Metadata) (Rule, bool) {
	text, found := metadata[ruleMetadata]
	if !found {
		return Rule{}, false
	}
	return Rule{Key: metadata[keyMetadata], Text: text}, true
}

// WithContext returns a context that carries a rule.
func WithContext(ctx context.Context, r Rule) context.Context {
	return context.WithValue(ctx, ruleInContext{}, r)
}

// FromContext returns the rule that a context carries, if any.
func FromContext(ctx context.Context) (Rule, bool) {
	r, found := ctx.Value(ruleInContext{}).(Rule)
	return r, found
}

// Of returns a message's rule, from its metadata or its context, if it has one.
func Of(msg *message.Message) (r Rule, found bool, err error) {
	r, found = inMetadata(msg.Metadata)
	other, inContext := FromContext(msg.Context())
	if !found {
		return other, inContext, nil
	}
	second := msg.Metadata[secondRuleMetadata]
	if inContext && other != r {
		second = other.String()
	}
	if second != "" {
		return Rule{}, false, fmt.Errorf("%w: the message has two rules, %s and %s: keep one", ErrInvalid, r, second)
	}
	return r, true, nil
}

// WithTopic makes keys belong to this topic, and not to the one that is
// published to. A relay carries many topics in one.
func WithTopic(ctx context.Context, topic string) context.Context {
	return context.WithValue(ctx, topicInContext{}, topic)
}

// Topic is the topic to which keys belong: the context's, or else published.
func Topic(ctx context.Context, published string) string {
	if topic, found := ctx.Value(topicInContext{}).(string); found {
		return topic
	}
	return published
}
