"""A record's confusions. They are most of its bytes, so reports read them apart, or not at all."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ocl_bench.records.record import Counts
from ocl_scenarios.labels import Ints


def split_off(content: bytes) -> tuple[bytes, bytes]:
    """A record's text with no confusions, and theirs, if it is spelled as `write_record` does."""
    before, _, rest = content.rpartition(b'],"confusions":[[')
    confusions, found, after = rest.partition(b']],"domains":[')
    if not (before and found):
        return content, b""
    return b'%s],"confusions":[],"domains":[%s' % (before, after), confusions


def read_confusions(file: Path, last: Counts) -> Ints:
    """[cells, 3], from a file that is otherwise a valid record."""
    whole, text = split_off(file.read_bytes())
    return parsed(text, last) if text else checked(json.loads(whole)["outcome"]["confusions"], last)


def parsed(text: bytes, last: Counts) -> Ints:
    """From the text that `split_off` gave."""
    numbers = np.fromstring(text.translate(None, b"[]"), np.int64, sep=",")
    return checked(numbers.reshape(-1, 3), last)


def checked(confusions: ArrayLike, last: Counts) -> Ints:
    """Raises `ValueError` unless they add up to the last evaluation."""
    cells, classes = np.asarray(confusions), len(last.total)
    if cells.dtype.kind == "i" and cells.shape[1:] == (3,):
        truth, predicted, images = cells.T
        if cells.min() >= 0 and cells[:, :2].max() < classes and images.all():
            correct = np.bincount(truth, images * (truth == predicted), classes)
            total = np.bincount(truth, images, classes)
            if (tuple(correct), tuple(total)) == (last.correct, last.total):
                return cells
    raise ValueError("its confusions disagree with its last evaluation")
