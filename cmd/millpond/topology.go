package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
)

func (a *app) topology() *cobra.Command {
	cmd := a.export()
	cmd.Use = "topology"
	cmd.Short = "Export, apply or remove millpond's queues and exchanges"
	cmd.Long = cmd.Short + ".\nWith no subcommand it exports."
	cmd.AddCommand(a.export(), a.apply(), a.remove())
	return cmd
}

func (a *app) export() *cobra.Command {
	var described programFlags
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print definitions for rabbitmqctl import_definitions",
		Long: `Print definitions for rabbitmqctl import_definitions: every rung, the shield
policy, and what each --topic needs. It needs no broker. The vhost is that of --url.`,
		Example: `  millpond topology export --topic orders,invoices > millpond.json
  millpond topology export --topic orders --group billing --classic
  millpond topology export --topic orders.placed --exchange events --group billing`,
		Args: cobra.NoArgs,
		RunE: a.run(func(context.Context, []string) error {
			program, err := described.program()
			if err != nil {
				return err
			}
			definitions, err := admin.Export(a.config, program)
			if err != nil {
				return usageError{err}
			}
			if len(program.Topics) == 0 {
				a.note("No --topic was given, so this has no lanes. A program that may not declare needs them.")
			}
			_, err = a.out.Write(append(definitions, '\n'))
			return err
		}),
	}
	described.addAll(cmd)
	return cmd
}

func (a *app) apply() *cobra.Command {
	var described programFlags
	cmd := &cobra.Command{
		Use:     "apply",
		Short:   "Declare what export describes",
		Long:    "Declare what export describes. The shield policy takes the management API.",
		Example: "  millpond topology apply --topic orders --fixed-delays 30s,15m",
		Args:    cobra.NoArgs,
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, _ []string) error {
			program, err := described.program()
			if err != nil {
				return err
			}
			applied, err := client.Apply(ctx, program)
			if err == nil || len(applied.Declared) > 0 {
				report(a, applied, func() { a.printApplied(applied) })
			}
			return err
		}),
	}
	described.addAll(cmd)
	return cmd
}

func (a *app) printApplied(applied admin.Applied) {
	a.printNames("Declared", applied.Declared)
	if applied.Shielded {
		a.out.say("The shield policy is set.")
	} else if applied.Unshielded != "" {
		a.out.say("Could not %s", applied.Unshielded)
	}
	a.out.unseen(applied.Unseen)
}

func (a *app) printNames(title string, names []admin.Object) {
	const most = 20
	a.out.say("%s: %d", title, len(names))
	for _, name := range names[:min(len(names), most)] {
		a.out.say("  %s", name)
	}
	if len(names) > most {
		a.out.say("  and %d more, which --json lists", len(names)-most)
	}
}

func (a *app) remove() *cobra.Command {
	var params admin.RemoveParams
	cmd := &cobra.Command{
		Use:   "remove",
		Short: "Delete the ladder, or only the lanes whose destination is gone",
		Long: `Delete the ladder, or with --prune only the lanes whose destination is gone.
Your own queues and all dead letters stay.

Without --force no queue that holds a message is deleted. Proving that takes the
management API and about 15 s.`,
		Example: "  millpond topology remove --prune\n  millpond topology remove --dry-run",
		Args:    cobra.NoArgs,
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, _ []string) error {
			removed, err := client.Remove(ctx, params)
			if err == nil || len(removed.Deleted)+len(removed.Kept) > 0 {
				report(a, removed, func() {
					a.printNames(didOrWould(params.DryRun, "Deleted", "Would delete"), removed.Deleted)
					for _, kept := range removed.Kept {
						a.out.say("Kept %s: %s", kept.Queue, kept.Reason)
					}
					a.out.unseen(removed.Unseen)
				})
			}
			if errors.Is(err, admin.ErrNotEmpty) || errors.Is(err, admin.ErrNoStatistics) || errors.Is(err, admin.ErrNoManagement) && !params.Prune {
				return fmt.Errorf("%w\n--force deletes queues with whatever is in them", err)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&params.Prune, "prune", false, "delete only the lanes whose queue or exchange no longer exists")
	cmd.Flags().BoolVar(&params.Force, "force", false, "delete queues even if they hold messages, which are lost")
	cmd.Flags().BoolVar(&params.DryRun, "dry-run", false, "say what would be deleted")
	return cmd
}
