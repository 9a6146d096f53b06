package admin_test

import (
	"fmt"
	"log"
	"time"

	"github.com/millpond-go/millpond/admin"
)

func ExampleExplain() {
	route, err := admin.Explain(admin.Config{}, admin.Program{}, 89500*time.Millisecond)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("rounded up by", route.Rounding)
	for _, hop := range route.Hops {
		fmt.Println(hop.Name)
	}
	// Output:
	// rounded up by 500ms
	// millpond.v1.rung.1m
	// millpond.v1.rung.30s
	// millpond.v1.lane.*
}
