"""Class names that would mislead a text encoder."""

import shlex
from dataclasses import replace

import pytest
from timm.data import ImageNetInfo

from ocl_bench.datasets import importer
from ocl_bench.datasets.catalog import add_dataset, departure_of, notes_on, open_dataset
from ocl_bench.datasets.class_names import corrections, warning_on_codes
from ocl_bench.datasets.known import KNOWN_DATASETS
from support import noise, write_files

pytestmark = pytest.mark.usefixtures("empty_home")


def folders(root, *names):
    files = {f"{name}/{i}.png": noise(9 * n + i) for n, name in enumerate(names) for i in range(5)}
    return write_files(root, files)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (["n01443537", "n02124075"], ["goldfish", "Egyptian cat"]),
        (["n02085620-Chihuahua", "n02085782-Japanese_spaniel"], ["Chihuahua", "Japanese_spaniel"]),
        (["cra", "couch", "crocodile"], ["crab", "couch", "crocodile"]),
    ],
)
def test_a_copy_with_such_names_is_the_dataset_with_the_real_ones(tmp_path, given, meant):
    header = open_dataset(str(folders(tmp_path / "given", *given))).header
    assert (
        header.fingerprint == open_dataset(str(folders(tmp_path / "m", *meant))).header.fingerprint
    )


def test_classes_that_share_a_word_stay_apart():
    ids = ImageNetInfo().label_names()
    names = corrections(ids)
    assert len({name.casefold() for name in names.values()}) == len(ids) == 1000
    assert "wading bird" in names["n02012849"]
    assert corrections(["n02012849", "n01443537"])["n02012849"] == "crane"
    assert corrections(["n01443537", "Goldfish"])["n01443537"].startswith("goldfish (small")
    assert len(set(corrections(["n00000001-tit", "n00000002-tit"]).values())) == 2


@pytest.mark.parametrize("names", [["cra", "irs"], ["cra", "crab", "couch"], ["n00000001", "n1"]])
def test_other_names_are_left_alone(names):
    assert corrections(names) == {}


@pytest.mark.parametrize(
    ("names", "are_codes"),
    [
        (["c0", "c1"], True),
        (["class_01", "Class 2", "other"], True),
        (["/m/01yrx", "/m/0bt9lr"], True),
        (["3fabc2d41e", "decade0451"], True),
        (["n00000001", "cat", "dog"], True),
        (["A380", "bus", "van"], False),
        (["001.Black_footed_Albatross", "Audi S4 Sedan 2012"], False),
        (["猫1", "犬2"], False),
        (["ox", "TV"], False),
    ],
)
def test_codes_are_told_from_words(names, are_codes):
    assert bool(warning_on_codes(names)) == are_codes


def test_codes_are_named_on_import(cli, tmp_path):
    result = cli("data", "add", "mine", folders(tmp_path / "data", "c0", "c1"))
    assert "look like codes: c0, c1" in result.stderr


@pytest.mark.parametrize(
    ("name", "given", "difference"),
    [
        ("tiny_imagenet", ["n01443537", "n02124075"], "its class names are WordNet ids"),
        ("cifar100", ["cra", "couch"], "it spells crab as 'cra'"),
    ],
)
def test_an_earlier_store_keeps_its_names_and_says_how_to_correct_them(
    tmp_path, monkeypatch, cli, name, given, difference
):
    side = noise(0).shape[0]
    known = replace(KNOWN_DATASETS[name], image_count=10, test_count=2, stored_side=side)
    monkeypatch.setitem(KNOWN_DATASETS, name, known)
    with monkeypatch.context() as as_it_was:
        as_it_was.setattr(importer, "corrections", lambda _: {})
        header = add_dataset(name, folders(tmp_path / "copy", *given)).header
    assert open_dataset(name).header == header
    assert difference in departure_of(open_dataset(name))
    advice = cli("data", "info", name).stderr.partition("fingerprint: ocl-bench ")[2]
    assert cli(*shlex.split(advice)).exit_code == 0
    assert given[0] not in open_dataset(name).header.class_names
    assert not any(difference in note for note in notes_on(open_dataset(name)))
