package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/upkeep"
	"github.com/millpond-go/millpond/internal/wording"
)

// mendLull is a pause in deliveries which means that running programs have taken the rest.
const mendLull = time.Second

// mend schedules the messages that were parked when the survey was made.
func (c *Client) mend(ctx context.Context, s *survey, done *Repaired) error {
	total := s.ready(c.prefix.Parked())
	if total == 0 {
		return nil
	}
	out, err := c.pair.Publish.Link(ctx)
	if err != nil {
		return err
	}
	lanes := c.newLadder()
	defer lanes.Close()
	var refusal error
	err = lanes.Mend(ctx, upkeep.MendParams{From: s.link, To: out, Most: total, Lull: mendLull, OnBatch: func(mended upkeep.Mended) {
		done.Scheduled += mended.Scheduled
		done.StillParked += mended.StillParked
		done.Unaddressed += mended.Unaddressed
		refusal = cmp.Or(refusal, mended.Refusal)
		progress.Report(ctx, "scheduling parked messages", done.Scheduled+done.StillParked+done.Unaddressed, total)
	}})
	if refusal != nil {
		refusal = fmt.Errorf("%s still parked: %w", wording.Counted(done.StillParked, "message"), refusal)
	}
	return errors.Join(err, refusal)
}
