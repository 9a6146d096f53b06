package dashboard

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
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

// letterListing reads a place in a list of dead letters.
func letterListing(query url.Values) listing {
	names := []string{groupParam}
	for _, f := range fields {
		names = append(names, f.Name)
	}
	return listingOf(query, names...)
}

// Fields is the filter's form.
func (s selection) Fields() []field {
	filled := slices.Clone(fields)
	for i, f := range filled {
		filled[i].Values = s.List[f.Name]
		if len(filled[i].Values) == 0 {
			filled[i].Values = []string{""}
		}
	}
	return filled
}

// condition is one parameter of a filter, in words.
type condition struct {
	Name, Label, Value string
}

// Conditions says what the filter selects.
func (s selection) Conditions() (conditions []condition) {
	if s.filter.ReasonLike != "" {
		shape := pattern.ShapeOf(s.filter.ReasonLike)
		shape.Merge(pattern.Shape{}) // Every id, number and name becomes the wildcard.
		conditions = append(conditions, condition{groupParam, "Reason like", wording.Brief(shape.String(), 90)})
	}
	for _, f := range fields {
		if values := s.List[f.Name]; len(values) > 0 {
			conditions = append(conditions, condition{f.Name, f.Label, strings.Join(values, ", ")})
		}
	}
	return conditions
}

// filterOf reads a listing's filter. Its error says all that is wrong with it.
func filterOf(list listing) (millpond.DeadLetterFilter, error) {
	var errs []error
	age := func(name string) time.Duration {
		age, err := wording.ParseDuration(cmp.Or(list.Get(name), "0"))
		if err == nil && age == 0 && list.Get(name) != "" {
			err = errors.New("it is zero, and would select everything")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", strings.ReplaceAll(name, "-", " "), err))
		}
		return age
	}
	example, err := base64.RawURLEncoding.DecodeString(list.Get(groupParam))
	if err != nil {
		errs = append(errs, errors.New("the link to this group of reasons is damaged: choose the group again"))
	}
	filter := millpond.DeadLetterFilter{
		UUIDs: list["uuid"], Reason: list.Get("reason"), ReasonLike: string(example), Cause: strings.ToLower(list.Get("cause")),
		RoutingKey: list.Get("routing-key"), Handler: list.Get("handler"), Metadata: map[string]string{}, Payload: list.Get("payload"),
		NewerThan: age("newer-than"), OlderThan: age("older-than"),
	}
	for _, pair := range list[metadataParam] {
		key, value, found := strings.Cut(pair, "=")
		if !found || key == "" {
			errs = append(errs, fmt.Errorf("the metadata %q is not of the form key=value", pair))
		}
		filter.Metadata[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	if filter.Cause != "" && !slices.Contains(millpond.Causes(), filter.Cause) {
		errs = append(errs, fmt.Errorf("the cause is %q: use one of %s", filter.Cause, strings.Join(millpond.Causes(), ", ")))
	}
	for _, f := range fields {
		if len(list[f.Name]) > 1 && f.Name != "uuid" && f.Name != metadataParam {
			errs = append(errs, fmt.Errorf("%s is given twice: keep one", f.Name))
		}
	}
	return filter, errors.Join(errs...)
}
