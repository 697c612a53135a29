"""Tracks: fixed protocols with their default data and backbones, one TOML file each."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field

from ocl_bench.errors import look_up
from ocl_bench.settings import Settings

Changes = dict[str, Any]


class Track(Settings):
    name: str
    description: str
    seeds: tuple[int, ...]  # of a complete row
    dataset: str
    dataset_with_domains: str
    backbone: str
    backbone_with_text: str
    buffer_size: int | None = None  # for methods that replay by default; None keeps their own
    methods: Changes = Field(default_factory=dict)  # for the built-in ones that have the setting
    by_method: dict[str, Changes] = Field(default_factory=dict)
    earlier_by_method: tuple[dict[str, Changes], ...] = ()  # in earlier releases
    protocol: Changes
    earlier_protocols: tuple[Changes, ...] = ()  # where earlier releases differed from it
    datasets: dict[str, Changes] = Field(default_factory=dict)  # changes to the protocol

    def protocol_for(self, dataset: str) -> Changes:
        return self.protocol | self.datasets.get(dataset, {})

    def defaults_for(self, method: str, settings: Changes, *, is_built_in: bool) -> Changes:
        """What it changes of a method's `settings`. It resizes a buffer, but gives nobody one."""
        defaults = {}
        if is_built_in:  # a plugin may mean something else by the same name
            defaults = {key: value for key, value in self.methods.items() if key in settings}
            defaults |= self.by_method.get(method, {})
        if settings.get("buffer_size") and self.buffer_size is not None:
            defaults["buffer_size"] = self.buffer_size
        return defaults

    def revisions(self) -> list["Track"]:
        """Itself, and then as earlier releases had it."""
        earlier = [{"by_method": table} for table in self.earlier_by_method]
        earlier += [{"protocol": self.protocol | changes} for changes in self.earlier_protocols]
        return [self, *(self.model_copy(update=update) for update in earlier)]


def track_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}


def load_track(name: str) -> Track:
    file = look_up("track", name, track_files())
    return Track(name=name, **tomllib.loads(file.read_text(encoding="utf-8")))
