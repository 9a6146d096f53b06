package dashboard

import (
	"maps"
	"net/url"
	"strconv"
	"strings"
)

const (
	pageSize = 50
	// lastPage keeps a typed page number from overflowing.
	lastPage = 1 << 24
)

// listing is a reader's place in a list of dead letters or of keys: its filter, order
// and page, as the parameters of an address. Every link and form carries it
// along, so that the way back from an item or an action leads there.
type listing url.Values

// listingOf keeps the page, the order and the named parameters, unless they are empty.
func listingOf(query url.Values, names ...string) listing {
	list := listing{}
	for _, name := range append(names, "page", "order") {
		for _, value := range query[name] {
			value = strings.TrimSpace(value)
			if value != "" {
				list[name] = append(list[name], value)
			}
		}
	}
	return list
}

// Get returns a parameter.
func (l listing) Get(name string) string { return url.Values(l).Get(name) }

// On returns an address that carries the listing. An empty address stands for the present page.
func (l listing) On(address string) string { return withQuery(address, url.Values(l)) }

// With is the first page of the list in which a parameter is replaced, or removed by "".
func (l listing) With(name, value string) listing {
	changed := maps.Clone(l)
	delete(changed, "page")
	delete(changed, name)
	if value != "" {
		changed[name] = []string{value}
	}
	return changed
}

// Filter is the listing without its order and its page. It is empty for a whole list.
func (l listing) Filter() listing { return l.With("order", "") }

// NewestFirst is the order of dead letters that is not the default.
func (l listing) NewestFirst() bool { return l.Get("order") == "newest" }

// skipped is how many items stand before the page.
func (l listing) skipped() int {
	page, _ := strconv.Atoi(l.Get("page"))
	return (min(max(page, 1), lastPage) - 1) * pageSize
}

// pageOf is the page that has the nth item, counting from 1.
func (l listing) pageOf(n int) listing {
	if n <= pageSize {
		return l.With("page", "")
	}
	return l.With("page", strconv.Itoa((n-1)/pageSize+1))
}

// pager is where a page stands in its list.
type pager struct {
	First, Last int
	// Previous and Next are empty at the ends.
	Previous, Next string
}

// pager places the page in its list. There is a next one if more was found than a page shows.
func (l listing) pager(address string, found int) pager {
	p := pager{First: l.skipped() + 1, Last: l.skipped() + min(found, pageSize)}
	if p.First > 1 {
		p.Previous = l.pageOf(p.First - 1).On(address)
	}
	if found > pageSize {
		p.Next = l.pageOf(p.Last + 1).On(address)
	}
	return p
}
