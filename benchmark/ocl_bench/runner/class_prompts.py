"""Warn when a text encoder cannot tell a dataset's classes apart by their names."""

from collections import defaultdict
from collections.abc import Iterator

from ocl_bench.backbones.text_tower import TextTower
from ocl_bench.datasets.source import some_of
from ocl_bench.datasets.store import Dataset
from ocl_bench.parts.class_texts import wording_of


def warnings_on_prompts(dataset: Dataset, tower: TextTower, config: object) -> Iterator[str]:
    """`config` is the method's."""
    names = dataset.header.class_names
    if all(map(str.isdigit, names)):
        yield (
            f"The class names are numbers in {dataset.name}, and they are all that the "
            "text encoder is told."
        )
    by_tokens = defaultdict(list)
    for name, prompt in zip(names, wording_of(config).prompts(names), strict=True):
        by_tokens[tower.token_ids(prompt)].append(name)
    if alike := [name for group in by_tokens.values() if len(group) > 1 for name in group]:
        yield (
            f"Warning: {len(alike):,} classes of {dataset.name} share their prompt with another, "
            f"so the text encoder cannot tell them apart: {some_of(alike)}. It ignores letter "
            f"case, and reads only {len(tower.positions)} tokens. Give them short, distinct names."
        )
