"""`ocl-bench data`"""

from pathlib import Path

import click

from ocl_bench.cli import options


@click.group()
def data() -> None:
    """Manage the dataset store."""


@data.command()
@click.argument("name")
@click.argument("path", type=options.UserPath(exists=True))
@click.option("--replace", is_flag=True, help="Replace other data stored under NAME.")
def add(name: str, path: Path, replace: bool) -> None:
    """Import a local copy of a known dataset, or a new one.

    PATH is a tree of [split/][domain/]class/image, Parquet files, or an archive of either. It is
    only read.
    """
    from ocl_bench.datasets.catalog import add_dataset, notes_on
    from ocl_bench.messages import say

    dataset = add_dataset(name, path, replace=replace)
    header = dataset.header
    domains = f"{len(header.domain_names)} domains" if dataset.has_domains else "no domains"
    click.echo(
        f"{name}: {header.train_count:,} training and {header.test_count:,} test images, "
        f"{len(header.class_names)} classes, {domains}, fingerprint {header.fingerprint[:16]}"
    )
    for note in notes_on(dataset):
        say(note)
