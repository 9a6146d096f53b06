package rule

import (
	"fmt"
	"hash/crc32"
	"os"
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
			series, err := ParsePublished(Cron(c.line, location))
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
		_, err := ParsePublished(text)
		require.ErrorIs(t, err, ErrInvalid, text)
		assert.Regexp(t, want, err)
	}
}

func TestALineWithOneReadingIsStoredAsEveryReleaseReadsIt(t *testing.T) {
	for typed, stored := range map[string]string{
		"*/60 * * * *":          "0 * * * *",
		"*/60 0/60 */24 * * *":  "0 0 0 * * *",
		"0 0 1 */12 *":          "0 0 1 1 *",
		"0 0 */31 * *":          "0 0 1 * *",
		"15,30/30 9-11/5 * * *": "15,30 9 * * *",
		"0 0 * DEC/2 *":         "0 0 * dec *",
		"*/45 * * * *":          "*/45 * * * *",
		"0 9 */2 * *":           "0 9 */2 * *",
		"0 9 */2 * ?":           "0 9 */2 * ?",
		"0 9 1-31/2 * MON":      "0 9 1-31/2 * mon",
		"0 9 * * MON-SUN/2":     "0 9 * * mon-sun/2",
		"0 9 ? * 1":             "0 9 ? * 1",
		"0 0 9 ? * FRI#3":       "0 0 9 ? * fri#3",
		"0 0 9 ? * 0-4":         "0 0 9 ? * 0-4",
		"0 0 9 * * 1-5":         "0 0 9 * * 1-5",
		"0\u00a09 * * 1,3\r\n":  "0 9 * * 1,3",
	} {
		series, err := ParsePublished(Cron(typed, nil))
		require.NoError(t, err, typed)
		assert.Equal(t, "cron UTC "+stored, series.String())
	}
}

func TestALineWithTwoReadingsIsRefusedWithTheCause(t *testing.T) {
	for cause, lines := range map[string][]string{
		"AWS":                             {"0 12 * * ? *", "0 12 ? * 2 *", "0/15 * * * ? *", "0 8 1 * ? 2030", "cron(0 12 * * ? *)"},
		"Quartz.*year":                    {"0 0 12 * * ? *", "0 15 10 ? * 6L 2030"},
		"1 is Sunday":                     {"0 0 12 ? * 2", "0 15 10 ? * 6#3", "0 0 9 ? * 2-6"},
		"space beside a comma":            {"0 9 * * 1, 3", "0 9 ,17 * * *", "0, 30 9 * * *", "0 9 * * MON , WED"},
		"comma too many":                  {",5 * * * *", "0 9 * * 1,", "0 9,,17 * * *"},
		`both.*either.*"1-31/2".*"MON#1"`: {"0 9 */2 * MON", "0 0 9 */2 * 1-5"},
		`either.*"0-7/2"`:                 {"0 9 1-7 * */2", "0 9 L * */2"},
		"inside a list":                   {"0 9 1,* * MON", "0 9 13 * FRI,*"},
		"schedule.Every":                  {"*/90 * * * *", "0 */36 * * *", "0 0 */45 * *", "0 0 * * */14"},
		"end of the week":                 {"0 9 * * SAT-TUE/2", "0 9 * * 7-3/2"},
		"whole day":                       {"? * * * *", "0 9 ?/2 * *"},
		"with a number":                   {"*-5 * * * *"},
		"does not parse":                  {"0 9 * * 1 - 5", "* /5 * * * *", "0 9 * * * /bin/report", "61/60 * * * *", "*/0 * * * *"},
	} {
		for _, line := range lines {
			_, err := ParsePublished(Cron(line, nil))
			require.ErrorIs(t, err, ErrInvalid, line)
			assert.Regexp(t, cause, err, line)
		}
	}
}

func TestEveryStepWithinItsFieldMeansWhatItDoesInCrontab(t *testing.T) {
	midnight := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for first := range 24 {
		for step := 1; step <= 24; step++ {
			published, err := ParsePublished(Cron(fmt.Sprintf("0 %d-23/%d * * *", first, step), nil))
			require.NoError(t, err)
			stored, err := ParseSeries(published.String())
			require.NoError(t, err)
			tick := midnight.Add(-time.Second)
			for hour := first; hour < 24; hour += step {
				tick = stored.Next(tick, tick)
				require.Equal(t, midnight.Add(time.Duration(hour)*time.Hour), tick, published)
			}
			require.Equal(t, 2, stored.Next(tick, tick).Day(), published)
		}
	}
}

// fingerprint is a rule's first tick after the start of 2020, and a checksum of its first 400.
func fingerprint(series Series) string {
	start := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	sum := crc32.NewIEEE()
	for tick, n := start, 0; n < 400 && tick.Year() < 2025; n++ { // Zones may change in later years.
		fmt.Fprintln(sum, tick.UnixMilli())
		tick = series.Next(start, tick)
	}
	return fmt.Sprintf("%s %08x", series.Next(start, start).UTC().Format(time.RFC3339), sum.Sum32())
}

// The file was written by the release of format 2. Its lines must never change.
func TestAStoredRuleKeepsItsMeaning(t *testing.T) {
	pinned, err := os.ReadFile("testdata/stored.txt")
	require.NoError(t, err)
	for line := range strings.Lines(string(pinned)) {
		text, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		series, err := ParseSeries(text)
		require.NoError(t, err)
		assert.Equal(t, text, series.String())
		assert.Equal(t, want, fingerprint(series), text)
	}
}
