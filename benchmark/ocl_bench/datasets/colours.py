"""Turn transparent and 16-bit images into 8-bit RGB without losing the picture."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_FAINT = 16  # of 255; the brightest that 12 bits get when they are taken for 16


def to_rgb(image: Image.Image) -> Image.Image:
    """Drop transparency, and keep the upper 8 of 16 bits. `convert` would clip those to white."""
    if (values := deep_values(image)) is not None:
        image = Image.fromarray((values >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def on_a_ground(image: Image.Image) -> Image.Image | None:
    """In RGB on white, or on black if all that it shows is white. None if it needs no ground."""
    if not image.has_transparency_data or image.mode.startswith("I"):
        return None
    rgba = image.convert("RGBA")
    alpha = rgba.getchannel("A")
    # Some programs fill an unused alpha channel with zeros.
    if alpha.getextrema() in ((255, 255), (0, 0)):
        return None

    def on(colour: str) -> Image.Image:
        ground = Image.new("RGB", image.size, colour)
        ground.paste(rgba, mask=alpha)
        return ground

    on_white = on("white")
    return on_white if np.min(on_white.getextrema()) <= 255 - _FAINT else on("black")


def deep_values(image: Image.Image) -> NDArray[np.uint16] | None:
    """[h, w] of a 16-bit grey image, and None of an 8-bit image."""
    if not image.mode.startswith(("I", "F")):
        return None
    values = np.asarray(image)  # Pillow widens some 16-bit files to 32 bits
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise ValueError(
            "its pixels are negative, floating-point or 32-bit, and so have no fixed range; "
            "save it with 8 or 16 unsigned bits"
        )
    return values.astype("<u2", copy=False)


def bits_in_use(brightest: int) -> int:
    """The least of the depths that sensors have that holds this value."""
    return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 1 << bits)


def scaled(values: NDArray[np.uint16], bits: int) -> bytes:
    """Grey values of this depth as the bytes of an RGB image."""
    return (values >> (bits - 8)).astype(np.uint8).repeat(3).tobytes()


def is_nearly_black(rgb: bytes) -> bool:
    """A few hot pixels do not make a picture."""
    return bool(np.count_nonzero(np.frombuffer(rgb, np.uint8) >= _FAINT) < len(rgb) / 500)
