"""From a track, a scenario and a dataset to a manifest. Needs no torch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ocl_bench.datasets.catalog import notes_on, open_dataset
from ocl_bench.datasets.store import Dataset
from ocl_bench.files import atomic_path
from ocl_bench.protocol import Protocol
from ocl_bench.settings import configure
from ocl_bench.tracks import Track
from ocl_scenarios.labels import LabelTable
from ocl_scenarios.manifest import Manifest
from ocl_scenarios.scenario import Scenario


@dataclass(frozen=True)
class StreamPlan:
    """A board's data and rules. With a seed, it gives a stream."""

    track: Track
    scenario: Scenario
    dataset: Dataset
    protocol: Protocol

    @classmethod
    def open(
        cls, track: Track, scenario: Scenario, dataset: str, protocol_changes: dict[str, Any]
    ) -> Self:
        opened = open_dataset(dataset)
        protocol = configure(
            Protocol, "protocol", track.protocol_for(opened.name), protocol_changes
        )
        return cls(track, scenario, opened, protocol)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = notes_on(self.dataset)
        if self.scenario.uses_domains and not self.dataset.has_domains:
            notes += (
                f"{self.dataset.name} has no domains, so {self.scenario.name} treats all its "
                "images as one domain.",
            )
        return notes

    @cached_property
    def train(self) -> LabelTable:
        return self.dataset.labels("train").first_per_category(self.protocol.train_per_category)

    @cached_property
    def test(self) -> LabelTable:
        return self.dataset.labels("test").first_per_category(self.protocol.test_per_category)

    def manifest(self, seed: int) -> Manifest:
        return Manifest.build(self.scenario, self.train, self.dataset.header.fingerprint, seed)


def default_dataset(track: Track, scenario: Scenario) -> str:
    return track.dataset_with_domains if scenario.uses_domains else track.dataset


def save_manifest(manifest: Manifest, path: Path) -> None:
    with atomic_path(path) as partial:
        manifest.write(partial)
