"""Decode an image to upright RGB, and identify it by a digest."""

import hashlib
import io
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ocl_bench.datasets.colours import deep_values, on_a_ground, to_rgb
from ocl_bench.errors import UserError, briefly

Pixels = NDArray[np.uint8]

# Pillow's own limit, past which it takes a file for a decompression bomb.
MAX_PIXELS = 178_956_970
# Formats with a signature that no other kind of file starts with.
_UNMISTAKABLE_FORMATS = ("JPEG", "PNG", "GIF", "TIFF", "WEBP")
_JPEG_FORMATS = ("JPEG", "MPO")
_BAD_CONTENT = (OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error)
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Larger images take hundreds of megabytes each, so threads decode them one at a time.
_LARGE_PIXELS = 30_000_000
_large_image = threading.Lock()


@dataclass(frozen=True)
class Derived:
    """An image that a reader makes, such as a video's frame. `identity` stands for its pixels."""

    render: Callable[[], Image.Image]
    identity: Callable[[], bytes]


AnyImage = Path | bytes | Image.Image | Pixels | Derived


class Deep(NamedTuple):
    """A grey image's 16 bits. Only the whole dataset shows how many of them are in use."""

    values: NDArray[np.uint16]  # [h, w]
    brightest: int  # before resizing
    digest: bytes


class Decoded(NamedTuple):
    rgb: Image.Image
    digest: bytes
    got_ground: bool  # whether it was transparent, and was put on a plain ground
    deep: Deep | None  # `rgb` has its upper 8 bits


def derived(file: Path, recipe: str, render: Callable[[Path], Image.Image]) -> Derived:
    """Identified by the file and the recipe's name, because decoders differ in rounding."""

    def identity() -> bytes:
        with file.open("rb") as content:
            return hashlib.sha256(recipe.encode() + _digest_file(content)).digest()

    return Derived(lambda: render(file), identity)


def decode(image: AnyImage, origin: str, max_side: int, *, as_published: bool) -> Decoded:
    """The image with each side cut down to `max_side`, and the digest that identifies it.

    A JPEG is identified by its bytes, because decoders differ in rounding. Other images are
    identified by their pixels, so that their container does not matter. `as_published` drops
    transparency and keeps the upper 8 bits, whatever becomes of the picture.
    """
    try:
        with _opened(image) as (opened, digest):
            is_large = opened.width * opened.height > _LARGE_PIXELS
            with _large_image if is_large else nullcontext():
                is_file = isinstance(image, Path | bytes)
                upright = _upright(opened) if is_file else opened
                return _decode(upright, digest, max_side, as_published)
    except UnidentifiedImageError:
        raise UserError(f"{origin} is not an image. Remove or replace it.") from None
    except Image.DecompressionBombError:
        raise UserError(f"{origin} has more than {MAX_PIXELS:,} pixels. Reduce it.") from None
    except MemoryError:
        raise UserError(
            f"There is not enough memory to decode {origin}. Reduce the image, or free some memory."
        ) from None
    except _BAD_CONTENT as error:
        raise UserError(f"Cannot read the image {origin}: {briefly(error)}.") from error


def open_rgb(file: Path) -> Image.Image:
    with file.open("rb") as content:
        return to_rgb(_upright(Image.open(content, formats=_passive_formats())))


def keeps_its_pixels(file: Path, height: int, width: int) -> bool:
    """Whether, in a store of this size, the file's digest is that of the stored pixels."""
    with Image.open(file, formats=_passive_formats()) as image:
        return image.format not in _JPEG_FORMATS and _upright(image).size == (width, height)


def holds_an_image(file: Path) -> bool:
    """Whatever its name says."""
    try:
        Image.open(file, formats=_UNMISTAKABLE_FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def resize(image: Image.Image, height: int, width: int) -> Image.Image:
    if image.size == (width, height):
        return image
    return image.resize((width, height), Image.Resampling.BILINEAR)


def digest_of_pixels(image: Image.Image) -> bytes:
    return _digest_content(image, image.tobytes())


@contextmanager
def _opened(image: AnyImage) -> Iterator[tuple[Image.Image, bytes | None]]:
    """A file is not decoded yet. The digest is None where it is to be that of the pixels."""
    if isinstance(image, Derived):
        yield image.render(), image.identity()
    elif isinstance(image, Path | bytes):
        with image.open("rb") if isinstance(image, Path) else io.BytesIO(image) as content:
            opened = Image.open(content, formats=_passive_formats())
            yield opened, _digest_file(content) if opened.format in _JPEG_FORMATS else None
    elif isinstance(image, Image.Image):
        yield image, None
    elif (
        isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,))
    ):
        yield Image.fromarray(image), None
    else:
        given = f"{image.dtype} {list(image.shape)}" if hasattr(image, "shape") else type(image)
        raise TypeError(
            f"it must be a Path, bytes, a Pillow image, or uint8 [h, w, 3] or [h, w], not {given}"
        )


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the metadata, and so fails on any malformed tag."""
    image.load()
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _BAD_CONTENT:
        return image
    return image if turn is None else image.transpose(turn)


def _decode(image: Image.Image, digest: bytes | None, max_side: int, as_published: bool) -> Decoded:
    size = min(image.height, max_side), min(image.width, max_side)
    grounded = None if as_published else on_a_ground(image)
    rgb = grounded or to_rgb(image)
    deep = None
    if not (as_published or digest) and (values := deep_values(image)) is not None:
        small = np.rint(np.asarray(resize(Image.fromarray(values.astype(np.float32)), *size)))
        content = _digest_content(image, values.tobytes())
        deep = Deep(small.astype(values.dtype), int(values.max()), content)
    return Decoded(resize(rgb, *size), digest or digest_of_pixels(rgb), bool(grounded), deep)


@cache
def _passive_formats() -> list[str]:
    """Pillow would hand PostScript, under any file name, to Ghostscript to run."""
    Image.init()
    others = sorted(set(Image.OPEN) - {"EPS", *_UNMISTAKABLE_FORMATS}, key=Image.ID.index)
    return [*_UNMISTAKABLE_FORMATS, *others]


def _digest_file(content: BinaryIO) -> bytes:
    content.seek(0)
    digest = hashlib.sha256()
    while block := content.read(1 << 20):
        digest.update(block)
    return digest.digest()


def _digest_content(image: Image.Image, content: bytes) -> bytes:
    digest = hashlib.sha256(f"{image.height}x{image.width}".encode())
    digest.update(content)
    return digest.digest()
