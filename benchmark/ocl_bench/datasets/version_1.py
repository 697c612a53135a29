"""Checksums for a store of version 1, which has none: they are made once, and cached.

They find all later damage. Earlier damage shows only in a digest that is of the stored pixels,
which those of JPEGs and of resized images are not. The store does not say which rows those are.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from ocl_bench.datasets.checksums import Checksums, checksums_of, seal_of
from ocl_bench.datasets.damage import damaged, remedy, source_of
from ocl_bench.datasets.holdout import Digests
from ocl_bench.datasets.images import Pixels, digest_of_pixels, keeps_its_pixels
from ocl_bench.datasets.tree import images_in
from ocl_bench.errors import UserError
from ocl_bench.files import atomic_path, hash_of, home
from ocl_bench.messages import say

_ROWS_PROBED = 64


def checksums_for(
    name: str, store: Path, fingerprint: str, chunks: Sequence[Pixels], digests: Digests
) -> Checksums:
    # A store that is replaced gets another inode. One that is damaged keeps it.
    key = hash_of([fingerprint, str(store.resolve()), store.stat().st_ino])
    cached = home() / "cache" / "checksums" / key[:32]
    with suppress(OSError):
        sealed = cached.read_bytes()
        if sealed[:16] == seal_of(sealed[16:]):
            return np.frombuffer(sealed[16:], "<u8")

    images = list(chain.from_iterable(chunks))
    if len(images) * images[0].size > 5e9:
        say(f"Checking the store of '{name}'. This is needed only once.")
    checksums = checksums_of(images)
    probed = np.linspace(0, len(images) - 1, _ROWS_PROBED, dtype=int)
    # Where most digests are not of the stored pixels, a mismatch alone means nothing.
    is_checkable = _mismatches(images, digests, probed) <= _ROWS_PROBED / 2
    count = _mismatches(images, digests, range(len(images))) if is_checkable else None
    if count != 0 and _all_must_match(store, fingerprint, images):
        raise damaged(name, store, "an image does not match its digest")
    if count:
        say(
            f"Warning: the store of '{name}' may be damaged, as {count:,} of its {len(images):,} "
            "images do not match their digests. That is harmless only if those were JPEGs, or "
            f"had another size. {remedy(store)}"
        )
        return checksums  # not cached, so that the warning lasts as long as the doubt
    content = checksums.astype("<u8").tobytes()
    with suppress(OSError), atomic_path(cached) as partial:
        partial.write_bytes(seal_of(content) + content)
    return checksums


def _mismatches(images: list[Pixels], digests: Digests, rows: Iterable[int]) -> int:
    return sum(
        digest_of_pixels(Image.fromarray(images[row].transpose(1, 2, 0))) != digests[row].tobytes()
        for row in rows
    )


def _all_must_match(store: Path, fingerprint: str, images: list[Pixels]) -> bool:
    """Whether the source is known to hold only lossless images of the stored size."""
    from ocl_bench.datasets.known import KNOWN_DATASETS  # these two import the store
    from ocl_bench.datasets.origin import changed_origin

    if any(fingerprint == KNOWN_DATASETS[n].fingerprint for n in ("cifar100", "fashion_styles")):
        return True
    source = source_of(store)
    if source is None or changed_origin(store):
        return False
    try:
        files = images_in(source)
        height, width = images[0].shape[1:]
        return len(files) >= len(images) and all(keeps_its_pixels(f, height, width) for f in files)
    except (OSError, UserError):  # among others, a source that is no folder
        return False
