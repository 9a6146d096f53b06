package schedule_test

import (
	"fmt"
	"time"

	"github.com/millpond-go/millpond/schedule"
)

// In Berlin, 28 March 2027 has no 02:30.
func ExampleEntry_Ticks() {
	berlin, _ := time.LoadLocation("Europe/Berlin")
	entry := schedule.Entry{Due: time.Date(2027, 3, 27, 2, 30, 0, 0, berlin), Repeats: "cron Europe/Berlin 30 2 * * *"}
	for _, tick := range entry.Ticks(3) {
		fmt.Println(tick.Format("2 Jan 15:04 MST"))
	}
	// Output:
	// 27 Mar 02:30 CET
	// 28 Mar 03:00 CEST
	// 29 Mar 02:30 CEST
}
