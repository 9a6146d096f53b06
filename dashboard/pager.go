package dashboard

import (
	"maps"
	"net/url"
	"strconv"
)

const (
	pageSize = 50
	// lastPage keeps a typed page number from overflowing.
	lastPage = 1 << 24
)

// pager is where a page stands in its list.
type pager struct {
	First, Last int
	// Previous and Next are empty at the ends.
	Previous, Next string
}

func pageNumber(query url.Values) int {
	number, _ := strconv.Atoi(query.Get("page"))
	return min(max(number, 1), lastPage)
}

// newPager takes it that a next page exists if more was found than a page shows.
func newPager(address string, query url.Values, found int) pager {
	number := pageNumber(query)
	addressOf := func(number int) string {
		other := maps.Clone(query)
		other.Set("page", strconv.Itoa(number))
		return withQuery(address, other)
	}
	before := (number - 1) * pageSize
	p := pager{First: before + 1, Last: before + min(found, pageSize)}
	if number > 1 {
		p.Previous = addressOf(number - 1)
	}
	if found > pageSize {
		p.Next = addressOf(number + 1)
	}
	return p
}
