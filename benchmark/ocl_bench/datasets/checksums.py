"""The hashes in a store. Its fingerprint covers the labels, and checksums cover all the rest."""

import hashlib
import json
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ocl_bench.datasets.holdout import Digests
from ocl_bench.datasets.images import Pixels
from ocl_scenarios.labels import Ints

Checksums = NDArray[np.uint64]


def checksums_of(contents: Iterable[bytes | Pixels]) -> Checksums:
    """XXH3 keeps up with memory, so every read can afford it."""
    return np.fromiter(map(xxh3_64_intdigest, contents), np.uint64)  # type: ignore[arg-type]


def seal_of(content: bytes) -> bytes:
    """A checksum as 16 hexadecimal digits."""
    return b"%016x" % xxh3_64_intdigest(content)


def fingerprint_of(
    labels: Ints,
    domain_names: tuple[str, ...],
    class_names: tuple[str, ...],
    digests: Digests,
    groups: Digests,
) -> str:
    """SHA-256 of each row's labels as JSON, its digest, and its group if it has one.

    `labels` is [n, 3]: 1 for a test image, the domain and the class. Rows with the same labels
    adjoin, and are hashed at once, because this runs whenever a store is opened.
    """
    hashes = np.stack([digests, groups], 1).view(np.uint8)  # [n, 64]
    has_group = (hashes[:, :32] != hashes[:, 32:]).any(1)  # groups decide the validation split
    starts = np.flatnonzero(np.diff(labels, axis=0).any(1)) + 1
    fingerprint = hashlib.sha256()
    for start, stop in pairwise([0, *starts, len(labels)]):
        is_test, domain, label = labels[start]
        text = json.dumps([bool(is_test), domain_names[domain], class_names[label]]).encode()
        texts = np.broadcast_to(np.frombuffer(text, np.uint8), (stop - start, len(text)))
        rows = np.hstack([texts, hashes[start:stop]])
        is_hashed = np.ones(rows.shape, bool)
        is_hashed[~has_group[start:stop], -32:] = False
        fingerprint.update(rows[is_hashed].tobytes())
    return fingerprint.hexdigest()
