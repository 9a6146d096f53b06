package measure

import (
	"encoding/json"
	"errors"
	"os"
)

// Ratio is one bar of the chart. The file of -ratios has one a line, as JSON.
type Ratio struct {
	Label string
	// Times is millpond's throughput as a multiple of the peer's.
	Times float64
}

func (r Ratio) appendTo(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(r), file.Close())
}
