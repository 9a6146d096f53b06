package dashboard

import (
	"errors"
	"net/http"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// notice is a page that has only one thing to say. A handler returns it as its error.
type notice struct {
	// status is 200 if left out.
	status  int
	refresh int

	Heading, Text string
	// Detail is an error's own words.
	Detail   string
	Progress *millpond.Progress
	Links    []link
}

type link struct {
	Text, Address string
}

func newNotice(status int, heading, text string, links ...link) notice {
	return notice{status: status, Heading: heading, Text: text, Links: links}
}

func (n notice) Error() string { return n.Heading }

// Icon follows from the status.
func (n notice) Icon() string {
	switch n.status {
	case 0, http.StatusTooManyRequests:
		return "clock"
	case http.StatusForbidden:
		return "lock"
	case http.StatusNotFound:
		return "search"
	}
	return "alert"
}

func (r *request) show(n notice) {
	if r.Method == http.MethodPost {
		n.refresh = 0 // Asking again would be a GET of another page.
	}
	if n.refresh > 0 && n.Progress == nil {
		n.Text += " This page keeps trying."
	}
	n.Links = slices.Concat(n.Links, r.back)
	_ = render(r, view{Template: "notice", status: n.status, Title: n.Heading, Refresh: n.refresh}, n)
}

// explain puts a failure into plain words, unless it is a notice already.
func explain(err error) (n notice) {
	switch {
	case errors.As(err, &n):
		return n
	case errors.Is(err, millpond.ErrNotConnected):
		n = unavailable("The broker is away", "RabbitMQ cannot be reached, or refuses the login, so nothing can be counted or changed.")
	case errors.Is(err, admin.ErrNoManagement):
		n = unavailable("The management API is away", "This takes RabbitMQ's management API. Check its address, and that the user has the management tag.")
	case errors.Is(err, millpond.ErrBusy):
		n = unavailable("Something else is reading these letters", "A subscriber or another reader holds some of them, so a list would not be whole.")
	case errors.Is(err, millpond.ErrNoDispatcher):
		n = unavailable("A dispatcher does not answer", "The program that holds these keys is stuck, or is still reading them. If this lasts, restart it.")
	case errors.Is(err, millpond.ErrTimeout):
		n = unavailable("The broker does not answer", "It may be overloaded, or under a memory or disk alarm.")
	case transport.Code(err) == amqp091.AccessRefused:
		n = newNotice(http.StatusBadGateway, "The broker refuses this user",
			"The dashboard's user lacks a permission on the queue or exchange that is named below. Grant it, or use another user.")
	case errors.Is(err, millpond.ErrInvalidMessage), errors.Is(err, schedule.ErrInvalidRule), errors.Is(err, millpond.ErrDelayTooLong):
		return badRequest(err)
	default:
		n = newNotice(http.StatusBadGateway, "That did not work", "The reason is below. Try again, and if it stays so, run `millpond doctor`.")
	}
	n.Detail = wording.ErrorText(err)
	return n
}

// unavailable is a failure that may pass, so its page asks again.
func unavailable(heading, text string) notice {
	return notice{status: http.StatusServiceUnavailable, refresh: refreshIdle, Heading: heading, Text: text}
}

func badRequest(err error, links ...link) notice {
	return notice{status: http.StatusBadRequest, Heading: "That cannot be used", Detail: wording.ErrorText(err), Links: links}
}

// waitingFor is a page that asks again until there is something to show.
func waitingFor(heading, text string, progress millpond.Progress) notice {
	return notice{refresh: refreshBusy, Heading: heading, Text: text, Progress: &progress}
}

func showNotFound(r *request) error {
	return newNotice(http.StatusNotFound, "There is no such page", "", link{"Go to the overview", r.to.Page("")})
}

func refuse(heading, text string) handler {
	return func(*request) error { return newNotice(http.StatusForbidden, heading, text) }
}
