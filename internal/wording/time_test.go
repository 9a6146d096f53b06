package wording

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func berlinNoon(t *testing.T) time.Time {
	zone, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	return time.Date(2030, 1, 30, 12, 0, 0, 0, zone)
}

func TestTheUsualSpellingsOfADateAreRead(t *testing.T) {
	now := berlinNoon(t)
	for want, spellings := range map[string][]string{
		"2030-01-31T08:00:00Z": {
			"2030-01-31T08:00:00Z", "2030-01-31t08:00:00.000z", "2030-01-31T09:00:00+01:00", "2030-01-31T09:00",
			" 2030-01-31  09:00 ", "2030/1/31 9:00", "2030-01-31 08:00 UTC", "2030-01-31 03:00:00 -0500", "2030-01-31 09:00:00+01",
			"31.01.2030 09:00", "31/01/2030 09:00", "1/31/2030 9:00 AM", "31 Jan 2030 9am",
			"January 31st, 2030 at 9:00 am", "Thu, 31 Jan 2030 08:00:00 GMT", "Thursday 31 January 2030 09:00",
			"tomorrow 09:00", "tomorrow at 9am", "09:00", "9 am", "1896076800", "1896076800000",
		},
		"2030-01-30T16:30:00Z": {"17:30", "today 5:30pm", "16:30Z"},
		"2030-02-01T23:00:00Z": {"2030-02-02", "02/02/2030", "2-Feb-2030", "February 2nd, 2030"},
		"2030-08-01T22:00:00Z": {"2 August 2030", "August 2nd 2030"},
	} {
		for _, text := range spellings {
			got, err := ParseTime(text, now)
			assert.NoError(t, err)
			assert.Equal(t, want, got.UTC().Format(time.RFC3339), text)
		}
	}
}

func TestADateWithTwoMeaningsOrNoneIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"01/02/2031":           "2031-02-01 or 2031-01-02",
		"01.02.2031 09:00":     "day and the month",
		"13/02/31":             "two digits",
		"2030-02-01 09:00 CST": "such as CST",
		"2030-03-31 02:30":     "show it 0 times",
		"2030-10-27 02:30":     "show it 2 times",
		"Mon, 31 Jan 2030":     "is a Thursday",
		"2030-02-30":           "not a date",
		"Mon 09:00":            "not a date",
		"":                     "not a date",
		"25:00":                "not a date",
		"soon":                 "not a date",
		"143000":               "not a date",
	} {
		_, err := ParseTime(text, berlinNoon(t))
		assert.ErrorContains(t, err, cause, text)
	}
}
