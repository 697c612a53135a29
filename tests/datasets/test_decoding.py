"""Images with transparency, with 16 bits, or with malformed metadata."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from ocl_bench.datasets.catalog import add_dataset
from ocl_bench.datasets.images import decode
from ocl_bench.errors import UserError
from own_data import load, tree
from support import encoded, noise, write_files

pytestmark = pytest.mark.usefixtures("empty_home")

STROKE = np.eye(4, dtype=np.uint8)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decoded(content):
    return decode(content, "the image", 224, as_published=False)


def drawing(ink, opacity=255):
    return np.dstack([STROKE * ink] * 3 + [STROKE * opacity])


def dataset_of(images, format="PNG"):
    places = ("train/a", "train/b", "test/a", "test/b")
    return {f"{p}/0.png": encoded(image, format) for p, image in zip(places, images, strict=True)}


def greys(dataset):
    return np.concatenate([dataset.pixels(s, np.arange(2)) for s in ("train", "test")])[:, 1]


@pytest.mark.parametrize(
    ("content", "ink", "ground"),
    [
        (encoded(drawing(0)), 0, 255),
        (encoded(drawing(0, opacity=51)), 204, 255),
        (encoded(drawing(255)), 255, 0),
        (encoded(drawing(90, opacity=0)), 90, 0),
        (encoded(drawing(0)[..., 2:]), 0, 255),
        (saved(Image.fromarray(STROKE * 90), "PNG", transparency=0), 90, 255),
        (saved(Image.fromarray(STROKE * 90).convert("P"), "GIF", transparency=0), 90, 255),
    ],
    ids=["black", "faint", "white", "unused alpha", "grey", "colour key", "palette"],
)
def test_a_drawing_on_transparency_stays_visible(content, ink, ground):
    expected = np.dstack([np.where(STROKE, ink, ground)] * 3)
    np.testing.assert_array_equal(decoded(content).rgb, expected)


def test_a_transparent_image_is_the_same_data_as_its_copy_on_white(tmp_path):
    inks = (0, 40, 80, 120)
    clear = load(write_files(tmp_path / "clear", dataset_of(map(drawing, inks))))
    white = dataset_of(np.where(STROKE, ink, 255).astype(np.uint8) for ink in inks)
    assert clear.header.fingerprint == load(write_files(tmp_path / "w", white)).header.fingerprint
    assert clear.header.notes == ("Transparent images that are put on a plain ground: 4.",)
    # The papers' code drops transparency, so a built-in dataset does too.
    assert greys(add_dataset("pacs", tmp_path / "clear"))[:, 0, 1].tolist() == [0] * 4


@pytest.mark.parametrize(
    ("bits", "format"), [(8, "PNG"), (10, "PNG"), (12, "TIFF"), (12, "PPM"), (14, "PNG")]
)
def test_deep_images_are_scaled_by_one_factor(tmp_path, bits, format):
    levels = [255, 30, 100, 60]
    images = [np.full((3, 300), level << bits - 8, np.uint16) for level in levels]
    dataset = load(write_files(tmp_path / "data", dataset_of(images, format)))
    assert [np.unique(image).item() for image in greys(dataset)] == levels
    assert dataset.header.notes == (
        f"16-bit images that use only {bits} bits, and are scaled to match: 4.",
    )


def test_deep_images_that_use_all_bits_are_the_same_data_as_their_upper_bytes(tmp_path):
    images = [noise(seed)[..., 0] for seed in range(4)]
    deep = dataset_of(image.astype(np.uint16) * 256 + 7 for image in images)
    plain = load(write_files(tmp_path / "plain", dataset_of(images)))
    assert load(write_files(tmp_path / "deep", deep)).header == plain.header


def test_deep_images_that_a_hot_pixel_keeps_dark_are_reported(tmp_path):
    images = [noise(seed, (40, 40))[..., 0].astype(np.uint16) * 16 for seed in range(4)]
    images[0][0, 0] = 0xFFFF
    notes = load(write_files(tmp_path / "data", dataset_of(images))).header.notes
    assert notes[0].startswith("Images that are nearly black: 4.")


@pytest.mark.parametrize("pixels", [np.int32([[-1]]), np.int32([[1 << 16]]), np.float32([[0.5]])])
def test_pixels_without_a_fixed_range_are_refused(pixels):
    with pytest.raises(UserError, match="have no fixed range"):
        decoded(encoded(pixels, "TIFF"))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_pillow_turns_it(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(noise(0, (2, 3))), format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(decoded(content).rgb, expected)


def test_a_malformed_tag_does_not_cost_an_image_its_orientation():
    turn, width_as_text = struct.pack("<HHII", 274, 3, 1, 8), struct.pack("<HHII", 283, 2, 2, 65)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + width_as_text + bytes(4)
    assert decoded(saved(Image.new("RGB", (6, 2)), "JPEG", exif=exif)).rgb.size == (2, 6)


def test_an_image_with_unreadable_metadata_is_taken_as_it_lies():
    image, text = Image.fromarray(noise(0)), PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", "\nexif\n4\nnot hexadecimal")
    for options in ({"exif": b"Exif\0\0junk"}, {"pnginfo": text}):
        np.testing.assert_array_equal(decoded(saved(image, "PNG", **options)).rgb, image)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("images.resize", r"not enough memory to decode .*\.png"),
        ("importer._write", "not enough memory to import .*data"),
    ],
)
def test_a_lack_of_memory_is_named(tmp_path, monkeypatch, step, message):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(f"ocl_bench.datasets.{step}", exhausted)
    with pytest.raises(UserError, match=message):
        load(tree(tmp_path / "data"))
