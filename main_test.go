package millpond_test

import (
	"os"
	"testing"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func brokerURL() string { return must(brokertest.URL()) }
