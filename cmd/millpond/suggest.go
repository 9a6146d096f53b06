package main

import (
	"context"
	"fmt"
	"time"

	"github.com/millpond-go/millpond/admin"
)

// hintTimeout is all the time that a hint may add to an error.
const hintTimeout = 3 * time.Second

// suggestQueue is the end of an error about a missing queue. It is empty
// without the management API, which alone can list queues.
func (a *app) suggestQueue(ctx context.Context, name string) string {
	client, err := admin.NewClient(a.config)
	if err != nil {
		return ""
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	near, _ := client.NearestQueue(ctx, name)
	return didYouMean(near)
}

func didYouMean(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", name)
}
