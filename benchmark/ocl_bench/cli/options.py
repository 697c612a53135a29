"""Options that several commands share."""

import click

SEED = click.IntRange(0, 2**32 - 1)

scenario = click.option("--scenario", required=True, help="See `ocl-bench list scenarios`.")
assignments = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, as in method.lr=1e-3, scenario.tasks=5 or protocol.batch_size=16.",
)
