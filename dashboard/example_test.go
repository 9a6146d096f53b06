package dashboard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/dashboard"
)

// A program mounts the dashboard under its own path, behind its own login.
func Example() {
	pages, err := dashboard.New(dashboard.Config{
		Broker: admin.Config{Connection: amqp.ConnectionConfig{AmqpURI: "amqp://localhost/"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	requireStaff := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Role") != "staff" { // Your own check goes here.
				http.Error(w, "Staff only", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
	mux := http.NewServeMux()
	mux.Handle("/millpond/", requireStaff(http.StripPrefix("/millpond", pages)))

	for _, role := range []string{"customer", "staff"} {
		request := httptest.NewRequest(http.MethodGet, "/millpond/assets/page.css", nil)
		request.Header.Set("X-Role", role)
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, request)
		fmt.Println(role, response.Code)
	}
	// Output:
	// customer 403
	// staff 200
}
