"""`ocl-bench list`"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import click

from ocl_bench.errors import UserError

Items = Iterator[dict[str, Any]]


def _methods() -> Items:
    from ocl_bench.messages import say
    from ocl_bench.runner.methods import find_method, method_entries
    from ocl_bench.settings import flat_values

    for name in method_entries():
        try:
            cls = find_method(name).cls
        except UserError as error:  # one broken plugin must not hide the others
            say(str(error))
            continue
        yield {
            "name": name,
            "title": cls.title or name,
            "paper": cls.paper,
            "needs_text": cls.needs_text,
            "settings": flat_values(cls.Config.model_construct()),
        }


def _scenarios() -> Items:
    from ocl_bench.settings import flat_values
    from ocl_scenarios.registry import SCENARIOS

    for name, scenario in SCENARIOS.items():
        yield {"name": name, "title": scenario.title, "settings": flat_values(scenario())}


def _datasets() -> Items:
    from ocl_bench.datasets.catalog import stored_names
    from ocl_bench.datasets.known import KNOWN_DATASETS

    stored = stored_names()
    for name in sorted({*KNOWN_DATASETS, *stored}):
        known = KNOWN_DATASETS.get(name)
        title = f"{known.title} ({known.credit})" if known else "added with `data add`"
        yield {"name": name, "title": title, "stored": name in stored}


def _backbones() -> Items:
    from ocl_bench.backbones.registry import BACKBONES

    for name, spec in BACKBONES.items():
        yield {"name": name, "title": spec.title, "model": spec.model, "has_text": spec.has_text}


def _tracks() -> Items:
    from ocl_bench.tracks import load_track, track_files

    for track in map(load_track, track_files()):
        yield {"name": track.name, "title": track.description, "settings": track.protocol}


_KINDS: dict[str, Callable[[], Items]] = {
    "methods": _methods,
    "scenarios": _scenarios,
    "datasets": _datasets,
    "backbones": _backbones,
    "tracks": _tracks,
}


@click.command("list")
@click.argument("kind", type=click.Choice(list(_KINDS)))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with default settings.")
def list_(kind: str, as_json: bool) -> None:
    """Show what can be named on the command line."""
    items = list(_KINDS[kind]())
    if as_json:
        click.echo(json.dumps(items, indent=2))
        return
    width = max(len(item["name"]) for item in items)
    for item in items:
        click.echo(f"{item['name']:{width}}  {item['title']}")
