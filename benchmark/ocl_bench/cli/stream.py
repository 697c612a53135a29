"""`ocl-bench stream`"""

from pathlib import Path

import click

from ocl_bench.cli import options


@click.group()
def stream() -> None:
    """Work with stream manifests."""


@stream.command()
@options.scenario
@click.option("--dataset", required=True, help="A registered name or a path.")
@click.option("--seed", type=options.SEED, metavar="N", required=True)
@click.option(
    "--track",
    default="paper",
    show_default=True,
    help="The track whose subset of the data to use. `paper` uses all of it.",
)
@options.assignments
@click.option("--out", type=options.UserPath(dir_okay=False), required=True)
def build(
    scenario: str, dataset: str, seed: int, track: str, assignments: tuple[str, ...], out: Path
) -> None:
    """Write the manifest that `run` would use, as Parquet."""
    from ocl_bench.errors import look_up
    from ocl_bench.messages import say
    from ocl_bench.protocol import Protocol
    from ocl_bench.runner.streams import StreamPlan, save_manifest
    from ocl_bench.settings import configure, parse_assignments
    from ocl_bench.tracks import load_track
    from ocl_scenarios.registry import SCENARIOS

    scenario_class = look_up("scenario", scenario, SCENARIOS)
    changes = parse_assignments(assignments, {"scenario": scenario_class, "protocol": Protocol})
    configured = configure(scenario_class, "scenario", changes["scenario"])
    plan = StreamPlan.open(load_track(track), configured, dataset, changes["protocol"])
    manifest = plan.manifest(seed)
    save_manifest(manifest, out)
    for note in plan.notes:
        say(note)
    say(f"Wrote {out}: {len(manifest):,} samples, hash {manifest.header.content_hash[:16]}")
