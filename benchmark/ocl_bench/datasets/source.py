"""What every reader yields, and how an image is decoded and identified."""

import hashlib
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ocl_bench.errors import UserError, briefly

Pixels = NDArray[np.uint8]
Split = Literal["train", "test"]

# In order of preference as the test split.
HELD_OUT_NAMES = ("test", "testing", "val", "valid", "validation", "dev", "eval")
TRAIN_NAMES = ("train", "training")
SPLIT_NAMES = TRAIN_NAMES + HELD_OUT_NAMES


@dataclass(frozen=True)
class Sample:
    image: bytes | Pixels  # an image file's bytes, or [h, w, 3]
    class_name: str
    domain: str  # empty if the source has no domains
    split: Split | None  # None if the source has no test split
    origin: str  # where to point in an error


@dataclass(frozen=True)
class Source:
    samples: Iterable[Sample]
    count: int
    notes: tuple[str, ...] = ()  # what a reader of results should know


def split_mentioned(name: str) -> str | None:
    """The first split among a name's words, as in `seg_train`, `TestSet` or `test-00001`."""
    words: list[str] = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    stems = (word.lower().removesuffix("set") for word in words)
    return next((stem for stem in stems if stem in SPLIT_NAMES), None)


def assign_splits(names: Iterable[str]) -> tuple[dict[str, Split | None], tuple[str, ...]]:
    """Say what each of a source's splits is used as. A split left out gets a note, not a role."""
    found = set(names)
    held_out = [name for name in HELD_OUT_NAMES if name in found]
    training = found.intersection(TRAIN_NAMES)
    if not held_out or (not training and len(held_out) == 1):
        return dict.fromkeys(found), ()
    if not training:
        raise UserError(f"The data has the splits {' and '.join(held_out)}, but none named train.")
    roles: dict[str, Split | None] = dict.fromkeys(training, "train")
    roles[held_out[0]] = "test"
    return roles, tuple(f"The source's '{name}' split is not used." for name in held_out[1:])


def decode(sample: Sample) -> tuple[Pixels, bytes]:
    """The sample's RGB pixels, and the digest that identifies it.

    A JPEG is identified by its bytes, because decoders differ in rounding. Other images are
    identified by their pixels, so that their container does not matter.
    """
    if not isinstance(sample.image, bytes):
        return sample.image, _digest_pixels(sample.image)
    try:
        with Image.open(io.BytesIO(sample.image)) as image:
            pixels = np.asarray(_to_rgb(ImageOps.exif_transpose(image)))
    except UnidentifiedImageError:
        raise UserError(f"{sample.origin} is not an image. Remove or replace it.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {sample.origin}: {briefly(error)}.") from error
    if image.format in ("JPEG", "MPO"):
        return pixels, hashlib.sha256(sample.image).digest()
    return pixels, _digest_pixels(pixels)


def _to_rgb(image: Image.Image) -> Image.Image:
    # `convert` would clip deep images to white.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
    return image.convert("RGB")


def _digest_pixels(pixels: Pixels) -> bytes:
    height, width, _ = pixels.shape
    return hashlib.sha256(f"{height}x{width}".encode() + pixels.tobytes()).digest()
