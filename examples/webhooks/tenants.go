package main

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

// tenants plays the servers of all tenants. Each has its name as its path.
// globex asks for a pause at its second event, and initech fails once at its first.
type tenants struct {
	// accepted gets each event that was answered with a success.
	accepted           chan delivery
	wasBusy, wasBroken atomic.Bool
}

type delivery struct{ tenant, event string }

func (t *tenants) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	got := delivery{tenant: strings.TrimPrefix(r.URL.Path, "/"), event: string(body)}
	switch {
	case err != nil:
		w.WriteHeader(http.StatusBadRequest)
	case got == delivery{"globex", "2"} && !t.wasBusy.Swap(true):
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(http.StatusTooManyRequests)
	case got == delivery{"initech", "1"} && !t.wasBroken.Swap(true):
		w.WriteHeader(http.StatusInternalServerError)
	default:
		t.accepted <- got
	}
}
