package millpond

import (
	"encoding/json"
	"errors"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/wire"
)

// record is one line of an export.
type record struct {
	// UUID is for readers. The message's own is among its headers.
	UUID letters.Text `json:"uuid,omitempty"`
	letters.DeathRecord
	letters.MessageRecord
}

func newRecord(l DeadLetter) record {
	return record{UUID: letters.Text(l.UUID()), DeathRecord: letters.NewDeathRecord(l.death()), MessageRecord: letters.NewMessageRecord(l.Delivery)}
}

// parseRecord returns an exported letter as it is stored. It refuses whatever
// it would otherwise drop, or the broker would refuse later.
func parseRecord(object json.RawMessage) (amqp091.Publishing, error) {
	r, err := letters.DecodeRecord[record](object, "an exported dead letter")
	if err != nil {
		return amqp091.Publishing{}, err
	}
	d, messageErr := r.Delivery()
	death, deathErr := r.Death()
	sealed := wire.SealDeadLetter(d, death)
	return sealed, errors.Join(messageErr, deathErr, wire.Check(sealed, wire.DefaultFrame))
}
