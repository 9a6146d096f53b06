package dashboard

import (
	"maps"
	"net/url"
	"strconv"
)

// listing is a reader's place among a queue's dead letters. Every link and form
// carries it along, so that the way back from a letter or an action leads there.
type listing struct {
	Criteria    criteria
	NewestFirst bool
	// page counts from 1. The zero value is the first page too.
	page int
}

func listingOf(query url.Values) listing {
	return listing{Criteria: criteriaOf(query), NewestFirst: query.Get("order") == "newest", page: pageNumber(query)}
}

// Query is the reverse of listingOf.
func (l listing) Query() url.Values {
	query := url.Values{}
	maps.Copy(query, l.Criteria)
	if l.NewestFirst {
		query.Set("order", "newest")
	}
	if l.page > 1 {
		query.Set("page", strconv.Itoa(l.page))
	}
	return query
}

// On returns an address that carries the listing.
func (l listing) On(address string) string { return withQuery(address, l.Query()) }

// With is the first page under another filter.
func (l listing) With(c criteria) listing { return listing{Criteria: c, NewestFirst: l.NewestFirst} }

// Reversed is the first page in the other order.
func (l listing) Reversed() listing {
	return listing{Criteria: l.Criteria, NewestFirst: !l.NewestFirst}
}
