package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
)

func TestEveryCommandHasHelpWithExamplesAndNoPassword(t *testing.T) {
	u := offline(t)
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		assert.Contains(t, u.ok(append(strings.Fields(cmd.CommandPath())[1:], "--help")...), "Examples:", cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newApp().command())
	assert.Contains(t, u.ok("--version"), "millpond version ")
	assert.Contains(t, u.ok("completion", "bash"), "__start_millpond")
	assert.Contains(t, u.ok("__complete", "dead", "list", "q", "--cause", ""), "undecodable")
}

func TestABadCommandLineExitsWithTwoAndSaysWhy(t *testing.T) {
	u := offline(t)
	for line, want := range map[string]string{
		"statsu":                                        "Did you mean",
		"dead lsit":                                     "Did you mean this?\n  list",
		"dead requeu orders --all":                      "Did you mean this?\n  requeue",
		"topology aply":                                 "unknown command",
		"dead purge q":                                  "--all, or a filter",
		"dead requeue q":                                "--all, or a filter",
		"dead purge q --yes --reason=":                  "would select everything",
		"dead purge q --yes --limit=0":                  "would select everything",
		"dead purge q --yes --older-than=0s":            "would select everything",
		"dead purge q --yes --uuid=":                    "--uuid is empty",
		"dead list q --cause=nope":                      "use one of",
		"dead purge q --reason A --reason B":            "given already",
		"dead purge q --all --backup=":                  "name of a new file",
		"publish t x -m a=1 -m a=2":                     "given already",
		"publish t x --every=1h":                        "need a --key",
		"publish t x --key=k --every=0":                 "empty or zero",
		"publish t x --key=k --cron=@daily --zone=Mars": "unknown time zone",
		"scheduled lsit":                                "Did you mean",
		"explain 30":                                    "not a duration",
		"explain 4000d":                                 "3650 days",
		"explain 50d --plugin":                          "49.7 days",
		"publish t x --in=1s --at=noon":                 "[at in] were all set",
		"publish t x --at=":                             "--at is empty",
		"publish t x --at=01/02/2099":                   "day and the month",
		"publish t x --at=2001-01-01":                   "in the past",
		"publish t x -m novalue":                        "KEY=VALUE",
		"topology --preset=topic":                       "go together",
		"doctor --group=g":                              "need --topic",
		"status --prefix=amq":                           "prefix",
		"status --ca-cert=ca.pem":                       "amqps://",
		"status --url=amqp://u:s3cret/x@h":              "percent-encode",
		"status --management-url=u:s3cret@h":            "percent-encode",
		"status --management-url=http://u:1/@h":         "percent-encode",
		"doctor amqp://u:s3cret@h":                      "amqp://u:xxxxx@h",
	} {
		assert.Contains(t, u.exits(exitUsage, strings.Fields(line)...), want, line)
	}
}

func TestAnUnreachableBrokerExitsWithFour(t *testing.T) {
	u := offline(t)
	for _, line := range []string{"status", "doctor", "repair", "dead list q", "scheduled list", "publish t x", "topology apply", "topology remove"} {
		assert.Contains(t, u.exits(exitUnreachable, strings.Fields(line)...), "connection refused", line)
	}
}

func TestExplainShowsHopsAndRoundingWithNoBroker(t *testing.T) {
	u := offline(t)
	assert.Equal(t, admin.Explanation{
		Delay: 2*time.Hour + 14500*time.Millisecond, Rounding: 500 * time.Millisecond,
		Hops: []admin.Hop{
			{Kind: "rung", Name: "millpond.v1.rung.2h", Wait: 2 * time.Hour},
			{Kind: "rung", Name: "millpond.v1.rung.15s", Wait: 15 * time.Second},
			{Kind: "lane", Name: "millpond.v1.lane.*"},
		},
		Native: &admin.Hop{Kind: "lane", Name: "millpond.v1.lane.*", Wait: 2*time.Hour + 14500*time.Millisecond},
	}, ask[admin.Explanation](u, "explain", "2h14.5s"))
	assert.Contains(t, u.ok("explain", "7d", "--high-priority", "--prefix", "p"), "p.v1.rung.7d-urgent")
	assert.Contains(t, u.ok("explain", "90s", "--fixed-delays", "90s"), "Hops:     1")
	assert.Contains(t, u.ok("explain", "90s", "--delay-in-queue"), "in its queue alone")
	for _, onRungs := range [][]string{{"25h"}, {"90s", "--without-native-delay"}, {"90s", "--plugin"}} {
		assert.NotContains(t, u.ok(append([]string{"explain"}, onRungs...)...), "native")
	}
}

func TestExportMatchesTheLibraryWithNoBroker(t *testing.T) {
	u := offline(t)
	want, err := millpond.Topology(millpond.NewTopicConfig(u.url, "events", "billing"), []string{"a.*", "b"},
		millpond.WithPrefix("p"), millpond.WithFixedDelays(time.Minute))
	require.NoError(t, err)
	flags := strings.Fields("--exchange events --group billing --topic a.*,b --prefix p --fixed-delays 1m")
	assert.JSONEq(t, string(want), u.ok(append([]string{"topology", "export"}, flags...)...))
	assert.JSONEq(t, string(want), u.ok(append([]string{"topology"}, flags...)...))

	assert.NotContains(t, u.ok("topology"), "-urgent")
	assert.Contains(t, u.ok("topology", "--high-priority"), "rung.30m-urgent")
	assert.NotContains(t, u.ok("topology", "--topic", "a", "--classic"), `"x-delivery-limit": 100,`)
	assert.NotContains(t, u.ok("topology", "--topic", "a", "--preset", "pubsub"), `"a_`, "a publisher has no queues")
}

func TestNoFlagOfAnyCommandDropsARepeatedValue(t *testing.T) {
	values := map[string][2]string{"bool": {"true", "false"}, "duration": {"1s", "2s"}, "durations": {"1s", "2s"}, "pairs": {"a=1", "b=2"}}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			two := cmp.Or(values[flag.Value.Type()], [2]string{"1", "2"})
			require.NoError(t, flag.Value.Set(two[0]))
			if err := flag.Value.Set(two[1]); err != nil {
				assert.ErrorContains(t, err, "given already", flag.Name)
			} else {
				assert.Regexp(t, "1.*2", flag.Value.String(), "%s --%s", cmd.CommandPath(), flag.Name)
			}
		})
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newApp().command())
}

func TestABackupThatFailsStaysOnlyIfItWasSynced(t *testing.T) {
	t.Parallel()
	failure := errors.New("the broker went away")
	path := filepath.Join(t.TempDir(), "backup.jsonl")
	require.ErrorIs(t, writeBackup(path, func(file *backupFile) error {
		_, _ = file.WriteString("a part\n")
		return failure
	}), failure)
	require.NoFileExists(t, path)

	require.ErrorIs(t, writeBackup(path, func(file *backupFile) error {
		_, _ = file.WriteString("purged\n")
		return errors.Join(file.Sync(), failure)
	}), failure)
	require.ErrorIs(t, writeBackup(path, func(*backupFile) error { return nil }), os.ErrExist)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "purged\n", string(content))
}
