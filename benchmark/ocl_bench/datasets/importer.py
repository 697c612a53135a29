"""Write a source into a store: decode once, sort canonically, fingerprint."""

import hashlib
import json
import tempfile
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image
from rich.progress import track

from ocl_bench.datasets.source import Pixels, Source, decode
from ocl_bench.datasets.store import FORMAT_VERSION, METADATA_KEY, StoreHeader
from ocl_bench.errors import UserError
from ocl_bench.files import atomic_path
from ocl_bench.messages import console

# The papers squash every image to 224 × 224, so more would only cost disk and decoding time.
MAX_SIDE = 224
_ROWS_PER_CHUNK = 512
_HELD_OUT_EVERY = 5


class _Entry(NamedTuple):
    """An image without its pixels. Entries sort into the canonical order."""

    is_test: bool
    domain: str
    class_name: str
    digest: bytes
    offset: int  # in the spill file
    height: int
    width: int


def import_source(source: Source, path: Path) -> None:
    # The order is known only once every image has been read. Until then pixels wait on disk.
    with atomic_path(path) as partial, tempfile.TemporaryFile(dir=path.parent) as spill:
        entries = _spill(source, spill)
        notes = source.notes
        if not any(entry.is_test for entry in entries):
            entries = _hold_out(entries)
            notes += ("The source has no test split, so every fifth image is held out.",)
        entries.sort()
        _write(entries, spill, _describe(entries, notes), partial)


def _spill(source: Source, spill: IO[bytes]) -> list[_Entry]:
    entries = []
    progress = track(
        source.samples,
        "Importing",
        total=source.count,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    for sample in progress:
        pixels, digest = decode(sample)
        height, width = (min(side, MAX_SIDE) for side in pixels.shape[:2])
        # macOS spells accents in file names differently from other systems.
        domain, name = (unicodedata.normalize("NFC", n) for n in (sample.domain, sample.class_name))
        is_test = sample.split == "test"
        entries.append(_Entry(is_test, domain, name, digest, spill.tell(), height, width))
        spill.write(_resize(pixels, height, width).tobytes())
    return entries


def _hold_out(entries: list[_Entry]) -> list[_Entry]:
    """Test on every fifth distinct image of each (domain, class). Copies stay on one side."""
    split = []
    for _, category in groupby(sorted(entries), key=lambda entry: (entry.domain, entry.class_name)):
        for number, (_, copies) in enumerate(groupby(category, key=lambda e: e.digest), start=1):
            split += [copy._replace(is_test=number % _HELD_OUT_EVERY == 0) for copy in copies]
    return split


def _describe(entries: list[_Entry], notes: tuple[str, ...]) -> StoreHeader:
    class_names = _distinct("classes", (entry.class_name for entry in entries))
    domain_names = _distinct("domains", (entry.domain for entry in entries))
    trained = {entry.class_name for entry in entries if not entry.is_test}
    tested = {entry.class_name for entry in entries if entry.is_test}
    if len(trained) < 2:
        raise UserError(
            f"A dataset needs two classes or more to train on; this has {len(trained)}."
        )
    if not trained & tested:
        raise UserError(
            "No class has both training and test images. Give the splits the same class names or, "
            f"without splits, at least {_HELD_OUT_EVERY} different images a class."
        )
    for lacking, names in (("test", trained - tested), ("training", tested - trained)):
        if names:
            listed = ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")
            notes += (
                f"Never scored, for lack of {lacking} images: {listed} ({len(names)} in all).",
            )
    training_digests = {entry.digest for entry in entries if not entry.is_test}
    if shared := sum(entry.is_test and entry.digest in training_digests for entry in entries):
        notes += (f"Test images that are also training images: {shared:,}.",)
    test_count = sum(entry.is_test for entry in entries)
    return StoreHeader(
        format_version=FORMAT_VERSION,
        fingerprint=_fingerprint(entries),
        class_names=class_names,
        domain_names=domain_names,
        height=max(entry.height for entry in entries),
        width=max(entry.width for entry in entries),
        train_count=len(entries) - test_count,
        test_count=test_count,
        notes=notes,
    )


def _distinct(kind: str, names: Iterable[str]) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for name in sorted(set(names)):
        other = spellings.setdefault(name.strip().casefold(), name)
        if other != name:
            raise UserError(
                f"The {kind} '{other}' and '{name}' differ only in letter case or spaces. "
                "Spell them alike if they are one, or more differently if they are two."
            )
    return tuple(spellings.values())


def _fingerprint(entries: list[_Entry]) -> str:
    digest = hashlib.sha256()
    for entry in entries:
        digest.update(json.dumps([entry.is_test, entry.domain, entry.class_name]).encode())
        digest.update(entry.digest)
    return digest.hexdigest()


def _write(entries: list[_Entry], spill: IO[bytes], header: StoreHeader, path: Path) -> None:
    def channels_first(entry: _Entry) -> bytes:
        spill.seek(entry.offset)
        stored = np.frombuffer(spill.read(entry.height * entry.width * 3), np.uint8)
        pixels = _resize(stored.reshape(entry.height, entry.width, 3), header.height, header.width)
        return pixels.transpose(2, 0, 1).tobytes()

    schema = pa.schema(
        {
            "domain": pa.int32(),
            "class": pa.int32(),
            "digest": pa.binary(32),
            "pixels": pa.binary(3 * header.height * header.width),
        },
        metadata={METADATA_KEY: header.model_dump_json()},
    )
    domain_number = {name: number for number, name in enumerate(header.domain_names)}
    class_number = {name: number for number, name in enumerate(header.class_names)}
    with pa.ipc.new_file(str(path), schema) as writer:
        for start in range(0, len(entries), _ROWS_PER_CHUNK):
            chunk = entries[start : start + _ROWS_PER_CHUNK]
            columns = [
                [domain_number[entry.domain] for entry in chunk],
                [class_number[entry.class_name] for entry in chunk],
                [entry.digest for entry in chunk],
                [channels_first(entry) for entry in chunk],
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _resize(pixels: Pixels, height: int, width: int) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
