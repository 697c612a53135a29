"""`ocl-bench verify`"""

from pathlib import Path

import click

from ocl_bench.cli import options
from ocl_bench.errors import UserError


@click.command()
@click.argument("paths", metavar="RECORD...", nargs=-1, required=True, type=options.UserPath())
@click.option("--no-run", is_flag=True, help="Only validate. Needs no method, data or weights.")
@click.option("--method", metavar="FILE:CLASS", help="Where the method is, if it is in a file.")
@click.option("--dataset", help="Where the data is, if it has not been imported here.")
@click.option("--backbone", help="Where the backbone is, if it is a local one.")
@click.option("--weights", metavar="PATH", help="Where its weights are, if they are local.")
@click.option("--device", help="cpu, cuda or cuda:N.  [default: the record's kind, if possible]")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    metavar="POINTS",
    default=3,
    show_default=True,
    help="For A_auc, A_last and A_avg. On the record's own CPU, all counts must be equal.",
)
def verify(
    paths: tuple[Path, ...],
    no_run: bool,
    method: str | None,
    dataset: str | None,
    backbone: str | None,
    weights: str | None,
    device: str | None,
    tolerance: float,
) -> None:
    """Repeat the run of each record, or of each in a folder, and compare."""
    from ocl_bench.messages import printable
    from ocl_bench.records.folder import read_record, record_files
    from ocl_bench.verification.consistency import check_consistency

    files, failures = record_files(paths), 0
    if not files:
        raise UserError(f"There are no records in {', '.join(map(str, paths))}.")
    first_of: dict[tuple[str, frozenset[str]], tuple[Path, int]] = {}
    for file in files:
        try:
            record = read_record(file)
            finding = check_consistency(record)
            counts = hash((record.outcome.evaluations, record.outcome.zero_shot))
            twin, its_counts = first_of.setdefault((record.id, record.targets), (file, counts))
            if no_run and its_counts != counts:
                raise UserError(f"{twin} is the same run with other counts. Keep one")
            if not no_run:
                from ocl_bench.verification.repetition import Whereabouts, repeat

                given = Whereabouts(method, dataset, backbone, weights)
                finding = repeat(record, given, device, tolerance)
            click.echo(printable(f"OK {file}: {finding}."))
        except UserError as error:
            failures += 1
            click.echo(printable(f"FAIL {file}: {str(error).rstrip('.')}."))
    if failures:
        raise UserError(f"{failures:,} of {len(files):,} records were not confirmed.")
