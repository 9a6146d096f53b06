package rule

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // Any client may be elected dispatcher, also one in an image with no zone files.

	"github.com/millpond-go/millpond/internal/plan"
)

const (
	offsetLayout = "-07:00:00"
	localName    = "Local"
)

// zoneName names a location so that another machine finds the same one.
func zoneName(location *time.Location) string {
	if location == nil {
		return "UTC"
	}
	now := time.Now().In(location)
	if start, end := now.ZoneBounds(); start.IsZero() && end.IsZero() {
		if _, offset := now.Zone(); offset == 0 {
			return "UTC"
		}
		return now.Format(offsetLayout)
	}
	if location == time.Local {
		return localZone()
	}
	return location.String()
}

// localZone is the name of this machine's zone, found where Go finds its rules.
func localZone() string {
	name := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if name == "" {
		name = "/etc/localtime"
	}
	if !strings.HasPrefix(name, "/") {
		return name
	}
	if target, err := os.Readlink(name); err == nil {
		name = target
	}
	if _, zone, found := strings.Cut(name, "zoneinfo/"); found {
		return zone
	}
	return localName
}

// zones holds each named location once, however many schedules use it.
var zones sync.Map

func loadZone(name string) (*time.Location, error) {
	if known, found := zones.Load(name); found {
		return known.(*time.Location), nil
	}
	if fixed, err := time.Parse(offsetLayout, name); err == nil {
		_, offset := fixed.Zone()
		return time.FixedZone(name, offset), nil
	}
	location, err := time.LoadLocation(name)
	if err != nil || name == localName || name == "" {
		return nil, fmt.Errorf(`%w: other machines cannot find the time zone %s: load it by name, as in time.LoadLocation("Europe/Berlin")`,
			ErrInvalid, plan.Quote(name))
	}
	zones.Store(strings.Clone(name), location)
	return location, nil
}
