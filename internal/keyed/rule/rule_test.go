package rule

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func zone(t *testing.T, name string) *time.Location {
	t.Helper()
	location, err := time.LoadLocation(name)
	require.NoError(t, err)
	return location
}

func TestCronFollowsTheWallClockThroughItsChanges(t *testing.T) {
	for _, c := range []struct{ name, zone, line, from, want string }{
		{"a skipped time runs after the jump", "Europe/Berlin", "30 2 * * *", "2027-03-27T12:00:00Z", "03-28 03:00 +02, 03-29 02:30 +02"},
		{"several skipped times run once", "Europe/Berlin", "0,30 2,3 * * *", "2027-03-27T12:00:00Z", "03-28 03:00 +02, 03-28 03:30 +02"},
		{"a repeated time runs once", "Europe/Berlin", "30 2 * * *", "2027-10-30T12:00:00Z", "10-31 02:30 +02, 11-01 02:30 +01"},
		{"also if published in between", "Europe/Berlin", "30 2 * * *", "2027-10-31T01:10:00Z", "11-01 02:30 +01"},
		{"the end of a repeated hour runs", "Europe/Berlin", "0 3 * * *", "2027-10-30T12:00:00Z", "10-31 03:00 +01, 11-01 03:00 +01"},
		{"every hour means the repeated one too", "Europe/Berlin", "30 * * * *", "2027-10-31T00:00:00Z", "10-31 02:30 +02, 10-31 02:30 +01, 10-31 03:30 +01"},
		{"a skipped midnight", "America/Santiago", "@daily", "2027-09-04T12:00:00Z", "09-05 01:00 -03, 09-06 00:00 -03"},
		{"a jump of half an hour", "Australia/Lord_Howe", "15 2 * * *", "2027-10-02T00:00:00Z", "10-03 02:30 +11, 10-04 02:15 +11"},
		{"across several changes", "America/New_York", "0 0 29 2 *", "2096-03-01T00:00:00Z", "02-29 00:00 -05"},
		{"day and weekday mean either", "UTC", "0 0 13 * FRI", "2027-01-09T00:00:00Z", "01-13 00:00 +00, 01-15 00:00 +00"},
		{"7 is Sunday", "UTC", " 0\t9 * * 7\n", "2027-01-01T00:00:00Z", "01-03 09:00 +00"},
		{"the last day", "UTC", "0 9 L * *", "2027-02-01T00:00:00Z", "02-28 09:00 +00"},
		{"seconds come first", "UTC", "0 5 9 * * ?", "2027-02-01T00:00:00Z", "02-01 09:05 +00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			location := zone(t, c.zone)
			series, err := ParseSeries(Cron(c.line, location))
			require.NoError(t, err)
			tick, err := time.Parse(time.RFC3339, c.from)
			require.NoError(t, err)
			var got []string
			for range strings.SplitSeq(c.want, ", ") {
				tick = series.Next(tick, tick)
				got = append(got, tick.In(location).Format("01-02 15:04 -07"))
			}
			assert.Equal(t, c.want, strings.Join(got, ", "))
		})
	}
}

func TestADailyTimeRunsOnceOnEachDayForYears(t *testing.T) {
	for _, name := range []string{"Europe/Berlin", "America/Havana", "Africa/Casablanca", "Europe/Dublin"} {
		for _, line := range []string{"0 0 * * *", "30 1 * * *", "0 2 * * *", "59 2 * * *"} {
			location := zone(t, name)
			series, err := ParseSeries(Cron(line, location))
			require.NoError(t, err)
			day := time.Date(2034, 1, 1, 12, 0, 0, 0, location)
			for tick := day; day.Year() < 2046; {
				tick = series.Next(tick, tick)
				day = day.AddDate(0, 0, 1)
				require.Equal(t, day.Format(time.DateOnly), tick.In(location).Format(time.DateOnly), "%s in %s", line, name)
			}
		}
	}
}

func TestOneRuleHasOneText(t *testing.T) {
	for text, want := range map[string]string{
		Cron("  0 2  * * MON ", nil):                   "cron UTC 0 2 * * mon",
		Cron("@daily", time.FixedZone("CET", 19800)):   "cron +05:30:00 @daily",
		Cron("@daily", time.FixedZone("anything", 0)):  "cron UTC @daily",
		Cron("@every 90s", zone(t, "Europe/Berlin")):   "every 1m30s",
		Every(100*time.Millisecond + time.Microsecond): "every 101ms",
	} {
		series, err := ParseSeries(text)
		require.NoError(t, err)
		assert.Equal(t, want, series.String())
	}
}

func TestTheLocalZoneIsNamedForOtherMachines(t *testing.T) {
	for _, tz := range []string{"Europe/Berlin", ":Europe/Berlin", "/nowhere/zoneinfo/Europe/Berlin"} {
		t.Setenv("TZ", tz)
		assert.Equal(t, "Europe/Berlin", localZone())
	}
}

func TestABadRuleIsRefusedWithItsValueAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		Every(99 * time.Millisecond):       `"99ms".*from 100ms`,
		Every(-time.Hour):                  `"-1h0m0s".*from 100ms`,
		Cron("", nil):                      `"" does not parse.*0 2 \* \* \*`,
		Cron("61 * * * *", nil):            `"61 \* \* \* \*" does not parse`,
		Cron("0 0 30 2 *", nil):            `"0 0 30 2 \*" never fires`,
		Cron("@reboot", nil):               `"@reboot"`,
		Cron("CRON_TZ=UTC 0 2 * * *", nil): `names a time zone: pass that as the location`,
		"cron Local 0 2 * * *":             `"Local".*LoadLocation`,
		"cron Mars/Olympus 0 2 * * *":      `"Mars/Olympus".*LoadLocation`,
		"sometimes":                        `"sometimes": use "latest"`,
	} {
		_, err := ParseSeries(text)
		require.ErrorIs(t, err, ErrInvalid, text)
		assert.Regexp(t, want, err)
	}
}
