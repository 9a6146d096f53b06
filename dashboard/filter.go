package dashboard

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/pattern"
	"github.com/millpond-go/millpond/internal/wording"
)

// The parameters of a filter that no one types.
const (
	// groupParam is an example of a group's reason. It is in base64, because a
	// form would change its line breaks.
	groupParam = "group"
	// idParam is a ticked letter.
	idParam = "id"
	// tickedParam marks a form of tick boxes, in which none ticked must not mean all.
	tickedParam   = "selection"
	metadataParam = "metadata"
)

// field is a part of a filter that people type. The names are those of the command's flags.
type field struct {
	Name, Label, Example string
	// Values has what was typed, and at least an empty one.
	Values []string
	// Options is set for a field that takes only those.
	Options []string
}

var fields = []field{
	{Name: "reason", Label: "Reason contains", Example: "connection refused"},
	{Name: "routing-key", Label: "Routing key", Example: "tenant.7.#"},
	{Name: "payload", Label: "Payload contains", Example: "order-123"},
	{Name: metadataParam, Label: "Metadata", Example: "key=value"},
	{Name: "handler", Label: "Handler"},
	{Name: "uuid", Label: "UUID"},
	{Name: "cause", Label: "Cause", Options: millpond.Causes()},
	{Name: "newer-than", Label: "Newer than", Example: "10 minutes"},
	{Name: "older-than", Label: "Older than", Example: "7 days"},
}

// criteria is a filter as an address has it, with nothing empty or unknown.
type criteria url.Values

func criteriaOf(query url.Values) criteria {
	c := criteria{}
	keep := func(name string) {
		for _, value := range query[name] {
			value = strings.TrimSpace(value)
			if value != "" {
				c[name] = append(c[name], value)
			}
		}
	}
	keep(groupParam)
	for _, f := range fields {
		keep(f.Name)
	}
	return c
}

func (c criteria) get(name string) string { return url.Values(c).Get(name) }

// Group is the value of groupParam, for a form to carry.
func (c criteria) Group() string { return c.get(groupParam) }

// with returns a copy in which a parameter is replaced, or removed by "".
func (c criteria) with(name, value string) criteria {
	changed := maps.Clone(c)
	changed[name] = []string{value}
	if value == "" {
		delete(changed, name)
	}
	return changed
}

func (c criteria) inGroup(group millpond.ReasonCount) criteria {
	return c.with("cause", group.Cause).with(groupParam, base64.RawURLEncoding.EncodeToString([]byte(group.Example)))
}

// Fields is the filter's form.
func (c criteria) Fields() []field {
	filled := slices.Clone(fields)
	for i, f := range filled {
		filled[i].Values = c[f.Name]
		if len(c[f.Name]) == 0 {
			filled[i].Values = []string{""}
		}
	}
	return filled
}

// condition is one part of a filter, in words.
type condition struct {
	Label, Value string
	// Without is the filter that is left without it.
	Without criteria
}

// Conditions says what the filter selects.
func (c criteria) Conditions() (conditions []condition) {
	if example, _ := c.example(); example != "" {
		shape := pattern.ShapeOf(example)
		shape.Merge(pattern.Shape{}) // Every id, number and name becomes the wildcard.
		conditions = append(conditions, condition{"Reason like", wording.Brief(shape.String(), 90), c.with(groupParam, "")})
	}
	for _, f := range fields {
		if len(c[f.Name]) > 0 {
			conditions = append(conditions, condition{f.Label, strings.Join(c[f.Name], ", "), c.with(f.Name, "")})
		}
	}
	return conditions
}

func (c criteria) example() (string, error) {
	example, err := base64.RawURLEncoding.DecodeString(c.Group())
	if err != nil {
		return "", errors.New("the link to this group of reasons is damaged: choose the group again")
	}
	return string(example), nil
}

// filter says all that is wrong with the criteria in its error.
func (c criteria) filter() (millpond.DeadLetterFilter, error) {
	example, exampleErr := c.example()
	metadata, metadataErr := c.metadata()
	newer, newerErr := c.age("newer-than")
	older, olderErr := c.age("older-than")
	filter := millpond.DeadLetterFilter{
		UUIDs: c["uuid"], Reason: c.get("reason"), ReasonLike: example, Cause: strings.ToLower(c.get("cause")),
		RoutingKey: c.get("routing-key"), Handler: c.get("handler"), Metadata: metadata, Payload: c.get("payload"),
		NewerThan: newer, OlderThan: older,
	}
	errs := []error{exampleErr, metadataErr, newerErr, olderErr}
	if filter.Cause != "" && !slices.Contains(millpond.Causes(), filter.Cause) {
		errs = append(errs, fmt.Errorf("the cause is %q: use one of %s", filter.Cause, strings.Join(millpond.Causes(), ", ")))
	}
	for _, f := range fields {
		if len(c[f.Name]) > 1 && f.Name != "uuid" && f.Name != metadataParam {
			errs = append(errs, fmt.Errorf("%s is given twice: keep one", f.Name))
		}
	}
	return filter, errors.Join(errs...)
}

func (c criteria) metadata() (map[string]string, error) {
	metadata := map[string]string{}
	for _, pair := range c[metadataParam] {
		key, value, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return nil, fmt.Errorf("the metadata %q is not of the form key=value", pair)
		}
		metadata[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return metadata, nil
}

func (c criteria) age(name string) (time.Duration, error) {
	if c.get(name) == "" {
		return 0, nil
	}
	age, err := wording.ParseDuration(c.get(name))
	if err == nil && age == 0 {
		err = errors.New("it is zero, and would select everything")
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", strings.ReplaceAll(name, "-", " "), err)
	}
	return age, nil
}
