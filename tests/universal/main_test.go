package universal

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// restartCommand turns the test binary into the command with which the suite
// restarts the broker. It asks the test that owns the broker, and waits.
const restartCommand = "restart-broker"

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != restartCommand {
		os.Exit(brokertest.Run(m))
	}
	conn, err := net.Dial("tcp", os.Args[2])
	if err == nil {
		_, err = io.Copy(io.Discard, conn)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}
