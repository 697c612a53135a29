"""A damaged store is named as such, and never yields other data."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from ocl_bench.datasets import importer
from ocl_bench.datasets.catalog import add_dataset, open_dataset
from ocl_bench.datasets.source import Sample, Source
from ocl_bench.datasets.store import Dataset
from ocl_bench.errors import UserError
from own_data import load, tree
from support import encoded, noise, write_files

pytestmark = pytest.mark.usefixtures("empty_home")


def contents(dataset):
    tables = {split: dataset.labels(split) for split in ("train", "test")}
    return dataset.header, [
        (list(t.classes), list(t.domains), dataset.pixels(split, t.samples).tobytes())
        for split, t in tables.items()
    ]


def flip(store, offset):
    with store.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << offset % 8]))


def place_of_an_image(dataset):
    return dataset.path.read_bytes().index(dataset.pixels("test", np.array([3])).tobytes())


def as_version_1(dataset):
    table = pa.ipc.open_file(dataset.path.read_bytes()).read_all().drop_columns("checksum")
    header = dataset.header.model_dump() | {"format_version": 1}
    table = table.replace_schema_metadata({"ocl_bench": json.dumps(header)})
    dataset.path.unlink()
    with pa.ipc.new_file(str(dataset.path), table.schema) as writer:
        writer.write_table(table)
    return dataset.path


def test_no_flipped_bit_changes_what_a_store_yields(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "_ROWS_PER_CHUNK", 3)
    samples = [
        Sample(noise(i, (2, 2)), "ab"[i % 2], split="train" if i < 2 else "test") for i in range(4)
    ]
    store = tmp_path / "store.arrow"
    importer.import_source(Source.of(samples, ("A note.",)), store)
    intact, outcomes = contents(Dataset("mine", store)), set()
    for offset in range(0, store.stat().st_size, 3):
        flip(store, offset)
        try:
            outcomes.add(contents(Dataset("mine", store)) == intact)
        except UserError as error:
            outcomes.add(str(error).partition(":")[0])
        flip(store, offset)
    assert outcomes == {True, "The store of 'mine' is damaged"}


def test_a_cut_store_is_damaged_and_its_source_is_asked_for_when_it_has_moved(tmp_path):
    store = add_dataset("mine", tree(tmp_path / "data")).path
    store.write_bytes(store.read_bytes()[:500])
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(UserError, match=r"damaged.* run: ocl-bench data add mine PATH --replace$"):
        open_dataset("mine")


@pytest.mark.parametrize("name", ["mine", "fashion_styles", "my data"])
def test_the_command_in_the_message_mends_the_store(cli, tmp_path, name):
    add_dataset("mine", tree(tmp_path / "my data"))
    dataset = open_dataset(name)
    intact = contents(dataset)
    flip(dataset.path, place_of_an_image(dataset))
    refusal = cli("data", "info", name).stderr
    assert f"The store of '{name}' is damaged" in refusal
    program, *words = shlex.split(refusal.partition("run: ")[2])
    if program == "rm":
        Path(*words).unlink()
    else:
        cli(*words)
    assert contents(open_dataset(name)) == intact


def test_a_run_that_meets_a_damaged_image_leaves_no_record(cli, tmp_path, colours):
    dataset = add_dataset("mine", colours)
    flip(dataset.path, place_of_an_image(dataset))
    run = ("run", "--method=ncm", "--scenario=mid_blurry", "--track=demo", "--backbone=toy_clip")
    result = cli(*run, "--dataset=mine")
    assert result.stderr.splitlines()[-1].startswith("Error: The store of 'mine' is damaged")
    assert list(tmp_path.rglob("ncm-*.json")) == []


def test_a_newer_store_is_not_called_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "FORMAT_VERSION", 99)
    with pytest.raises(UserError, match="A newer ocl-bench stored"):
        load(tree(tmp_path / "data"))


def test_the_fingerprint_finds_a_changed_label_in_version_1(clean):
    store = as_version_1(clean)
    store.write_bytes(store.read_bytes().replace(b'"dog"', b'"dig"'))
    with pytest.raises(UserError, match="its labels do not match its fingerprint"):
        Dataset("mine", store)


def test_digests_find_damage_to_lossless_images_in_version_1(tmp_path):
    dataset = add_dataset("mine", tree(tmp_path / "data"))
    place = place_of_an_image(dataset)
    image = dataset.path.read_bytes()[place : place + 192]
    store = as_version_1(dataset)
    flip(store, store.read_bytes().index(image))
    with pytest.raises(UserError, match="damaged: an image does not match its digest"):
        contents(open_dataset("mine"))


@pytest.mark.parametrize("odd", [encoded(noise(999), "JPEG"), noise(999, (5, 5))], ids=len)
def test_a_mismatch_that_may_be_harmless_is_a_warning_in_version_1(tmp_path, capsys, odd):
    dataset = add_dataset("mine", write_files(tree(tmp_path / "data"), {"test/art/dog/x.png": odd}))
    intact = contents(dataset)[1]
    as_version_1(dataset)
    for _ in range(2):
        assert contents(open_dataset("mine"))[1] == intact
        assert "may be damaged, as 1 of its 31 images" in capsys.readouterr().err


def test_jpegs_in_version_1_are_guarded_from_their_first_reading(tmp_path, empty_home, capsys):
    root = tree(tmp_path / "data", "{split}/{domain}/{name}/{i}.jpg".format, "JPEG")
    store = as_version_1(add_dataset("mine", root))
    place = place_of_an_image(open_dataset("mine"))
    flip(next(empty_home.glob("cache/checksums/*")), 40)  # they are made again
    open_dataset("mine").check_pixels()
    assert capsys.readouterr().err == ""
    flip(store, place)
    with pytest.raises(UserError, match="damaged: an image does not match its checksum"):
        contents(open_dataset("mine"))


def test_adding_the_same_data_again_mends_its_images(tmp_path):
    dataset = add_dataset("mine", tree(tmp_path / "data"))
    intact = contents(dataset)
    flip(dataset.path, place_of_an_image(dataset))
    assert contents(add_dataset("mine", tmp_path / "data")) == intact
