"""`hf:OWNER/NAME`, against a mock of the Hugging Face Hub."""

import io
import json
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

import ocl_bench
from miniatures import parquet, under, written
from mock_hub import TOKEN
from ocl_bench.datasets.catalog import add_dataset, notes_on, open_dataset
from ocl_bench.datasets.hub import snapshot
from ocl_bench.datasets.hub.reference import Reference
from ocl_bench.datasets.known import KNOWN_DATASETS
from ocl_bench.errors import UserError
from ocl_bench.reporting.command import repeat_command
from support import encoded, load_records, noise, tarred, write_files, zipped

NAMES = ["cat", "dog"]
IMAGES = {
    split: {f"{NAMES[n % 2]}/{n}.png": noise(start + n) for n in range(count)}
    for split, start, count in (("train", 0, 10), ("test", 100, 4))
}
FOLDERS = under("train", IMAGES["train"]) | under("test", IMAGES["test"])
CASES = ("control", "test")
FLAT = {f"{n}.png": noise(200 + n) for n in range(3)}


def shard(split, rows=slice(None), label=None):
    cells = [
        {"image": {"bytes": encoded(pixels, "PNG")}, "label": label or NAMES.index(path[:3])}
        for path, pixels in list(IMAGES[split].items())[rows]
    ]
    return parquet(cells, NAMES)


TRAIN, TEST, UNLABELLED = shard("train"), shard("test"), shard("test", label=-1)
SHARDS = {
    "data/train-00000-of-00002.parquet": shard("train", slice(4)),
    "data/train-00001-of-00002.parquet": shard("train", slice(4, None)),
    "data/test-00000-of-00001.parquet": TEST,
}
UNREAD = b"never to be downloaded"


def renamed(content):
    """Only the library's description of the columns says what they are."""
    features = {"photo": {"_type": "Image"}, "species": {"_type": "ClassLabel", "names": NAMES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pq.read_table(io.BytesIO(content)).rename_columns(list(features))
    return written(partial(pq.write_table, table.replace_schema_metadata(metadata)))


def with_metadata(name, write):
    files = {}
    for split, images in IMAGES.items():
        files |= {f"{split}/{path[4:]}": pixels for path, pixels in images.items()}
        rows = [{"file_name": path[4:], "label": path[:3]} for path in images]
        files[f"{split}/{name}"] = write(rows)
    return files


def config(name="default", more=None, **splits):
    files = [{"split": split, "path": path} for split, path in splits.items()]
    return {"config_name": name, "data_files": files} | (more or {})


USUAL = [config(train="data/train-*", test="data/test-*")]
TWO = {"a/train-0.parquet": UNREAD, "b/train-0.parquet": TRAIN, "b/test-0.parquet": TEST}
A, B = config("a", train="a/train-*"), config("b", train="b/train-*", test="b/test-*")

# What follows `hf:lab/pets`, the files, and the card's configurations.
LAYOUTS = {
    "shards": ("", SHARDS, USUAL),
    "shards without a card": ("", SHARDS | {"assets/banner.png": noise(0)}, None),
    "an old card": ("/default", SHARDS, ["plain_text"]),
    "unused splits": (
        "",
        SHARDS | {f"data/{s}-00000-of-00001.parquet": UNREAD for s in ("validation", "noisy")},
        None,
    ),
    "splits that only the card names": (
        "",
        {"test.parquet": TRAIN, "x/b.parquet": TEST},
        [config(train="./test.parquet", validation=["x/*.parquet"])],
    ),
    "an unlabelled test split": (
        "",
        {"train.parquet": TRAIN, "test.parquet": UNLABELLED, "validation.parquet": TEST},
        None,
    ),
    "a named configuration": ("/b", TWO, [A, B]),
    "a marked default": ("", TWO, [A, B | {"default": True}]),
    "a configuration called default": ("", TWO, [A, B | {"config_name": "default"}]),
    "a configuration's folder": ("/2020", TWO, [A, {"config_name": 2020, "data_dir": "b"}]),
    "configurations without a card": ("/b", TWO, None),
    "the Hub's conversion": (
        "/b",
        {"a/train/0.parquet": UNREAD, "b/train/0.parquet": TRAIN, "b/test/0.parquet": TEST},
        None,
    ),
    "image folders": (
        "",
        under("data", FOLDERS) | {"banner.png": UNREAD, "LICENSE.txt": b"MIT"},
        None,
    ),
    "image folders that the card names": (
        "",
        under("fit", IMAGES["train"]) | under("hold out #1", IMAGES["test"]),
        [{"data_files": {"train": "fit/**", "test": "hold out #1/**"}}],
    ),
    "a flat test folder": (
        "",
        under("train", IMAGES["train"]) | under("val", IMAGES["test"]) | under("test", FLAT),
        None,
    ),
    "a flat test folder that the card names": (
        "",
        under("a", IMAGES["train"]) | under("b", IMAGES["test"]) | under("c", FLAT),
        [config(train="a/**", validation="b/**", test="c/**")],
    ),
    "an archive for each split": (
        "",
        {
            "train.zip": zipped(IMAGES["train"]),
            "test.tar.gz": tarred(under("test", IMAGES["test"])),
        },
        None,
    ),
    "archives that the card names": (
        "",
        {"a.zip": zipped(IMAGES["train"]), "b.zip": zipped(under("val", IMAGES["test"]))},
        [config(train="a.zip", validation="b.zip")],
    ),
    "archives that share a tree": (
        "",
        {f"part{n}.zip": zipped(dict(list(FOLDERS.items())[n::2])) for n in (0, 1)},
        None,
    ),
    "columns of other names": (
        "",
        {"train.parquet": renamed(TRAIN), "test.parquet": renamed(TEST)},
        None,
    ),
    "metadata.jsonl": (
        "",
        with_metadata("metadata.jsonl", lambda rows: "\n".join(map(json.dumps, rows)).encode()),
        None,
    ),
    "metadata.parquet": (
        "",
        with_metadata("metadata.parquet", lambda rows: parquet(rows, [])),
        [config(train="train/**", test="test/**")],
    ),
}


@pytest.fixture(scope="module")
def fingerprint(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("pets"), FOLDERS)
    return open_dataset(str(folder)).header.fingerprint


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_data_of_the_same_images_on_disk(fingerprint, mock_hub, layout):
    suffix, files, configs = LAYOUTS[layout]
    commit = mock_hub.publish("lab/pets", files, configs)
    dataset = open_dataset(f"hf:lab/pets{suffix}")
    assert (dataset.name, dataset.header.fingerprint) == (f"hf:lab/pets{suffix}", fingerprint)
    assert str(Reference.in_notes(notes_on(dataset))) == f"hf:lab/pets{suffix}@{commit}"
    assert not any(files[path] is UNREAD for path in mock_hub.files_sent)


@pytest.mark.parametrize(
    ("layout", "note"),
    [
        ("unused splits", "not used: noisy, validation (2 in all)"),
        ("an unlabelled test split", "'test' split has no labels"),
        ("an unlabelled test split", "'validation' split is the test split"),
        ("a flat test folder", "for lack of a label: test/0.png"),
    ],
)
def test_a_note_says_what_became_of_the_other_splits(mock_hub, layout, note):
    mock_hub.publish("lab/pets", *LAYOUTS[layout][1:])
    assert note in " ".join(notes_on(open_dataset("hf:lab/pets")))


def test_domains_and_a_class_called_test_survive_a_cards_splits(mock_hub):
    paths = [
        f"{d}/{s}/{c}/0.png" for d in ("art", "photo") for s in ("train", "val") for c in CASES
    ]
    files = {path: noise(n) for n, path in enumerate(paths)}
    mock_hub.publish("lab/pets", files, [config(train="*/train/**", validation="*/val/**")])
    header = open_dataset("hf:lab/pets").header
    assert (header.domain_names, header.class_names) == (("art", "photo"), CASES)
    assert (header.train_count, header.test_count) == (4, 4)


def test_a_single_split_of_any_name_has_a_fifth_held_out(mock_hub):
    mock_hub.publish("lab/pets", {"all.parquet": TRAIN}, [config(everything="*.parquet")])
    header = open_dataset("hf:lab/pets").header
    assert (header.train_count, header.test_count) == (8, 2)


TEXT = {f"train-{n}.parquet": parquet([{"text": "a", "label": 0}], NAMES) for n in range(3)}


@pytest.mark.parametrize(
    ("name", "files", "configs", "message"),
    [
        ("hf:lab/pest", SHARDS, None, "no dataset lab/pest. Check the spelling. If it is private"),
        ("hf:lab/pets@v9", SHARDS, None, "no branch, tag or commit 'v9'"),
        ("hf:lab/pets", TWO, [A, B], "configurations: a, b. Name one, as in hf:lab/pets/a."),
        ("hf:lab/pets", TWO, None, "several configurations: a, b."),
        ("hf:lab/pets/c", TWO, [A, B], "no configuration 'c'. It has: a, b."),
        ("hf:lab/pets", {"pets.py": UNREAD}, None, "hf:lab/pets@refs/convert/parquet"),
        ("hf:lab/pets", TEXT, None, "needs a column named image"),
        ("hf:lab/pets", SHARDS, [config(art="data/tr*", photo="data/te*")], "splits art, photo,"),
        ("hf:lab/pets", SHARDS, [config(train="data/tr*", test="gone/*")], "'test', which has no"),
        ("hf:lab/pets", SHARDS, [{"data_files": [{"split": "train"}]}], "faulty `configs`"),
        ("hf:lab/pets", dict.fromkeys(["a.zip", "b.zip"], zipped(FLAT)), None, "holds 0.png, as"),
        ("hf:lab/pets", {"a.zip": zipped(FLAT)}, None, "Its files are kept in"),
        ("hf:pets", {}, None, "does not have the form hf:OWNER/NAME"),
        ("hf:lab/pets/..", {}, None, "does not have the form"),
        ("hf://datasets/lab/pets", {}, None, "write hf:lab/pets."),
        ("https://example.org/datasets/lab/pets/viewer", {}, None, "write hf:lab/pets."),
        ("lab/pets", {}, None, "write hf:lab/pets."),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(mock_hub, cli, empty_home, name, files, configs, message):
    mock_hub.publish("lab/pets", files, configs)
    result = cli("data", "fetch", name)
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
    assert list(empty_home.rglob("*.arrow")) == []
    assert len(mock_hub.files_sent) == 1 or files is not TEXT


@pytest.mark.parametrize(("access", "message"), [("gated", "Accept its terms"), ("private", "log")])
def test_a_closed_dataset_opens_with_the_users_token(mock_hub, monkeypatch, access, message):
    mock_hub.publish("lab/pets", SHARDS, USUAL, access=access)
    with pytest.raises(UserError, match=f"{message}.*HF_TOKEN"):
        open_dataset("hf:lab/pets")
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(UserError, match="does not accept your token"):
        open_dataset("hf:lab/pets")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert open_dataset("hf:lab/pets").header.train_count == 10


def test_the_first_import_fixes_the_commit_and_ends_the_need_for_a_network(mock_hub, cli):
    first = mock_hub.publish("lab/pets", SHARDS, USUAL)
    header = open_dataset("hf:lab/pets").header
    mock_hub.publish("lab/pets", SHARDS | {"data/train-9.parquet": TEST}, USUAL)
    mock_hub.requests.clear()
    assert (
        open_dataset("hf:lab/pets").header == open_dataset(f"hf:lab/pets@{first}").header == header
    )
    assert mock_hub.requests == []
    assert "14 training" in cli("data", "fetch", "hf:lab/pets", "--replace").stdout
    assert open_dataset(f"hf:lab/pets@{first}").header == header


def test_a_branch_may_have_slashes_and_a_partial_conversion_is_noted(mock_hub):
    mock_hub.publish("lab/pets", {"pets.py": UNREAD})
    files = {"default/partial-train/0000.parquet": TRAIN, "default/partial-test/0000.parquet": TEST}
    mock_hub.publish("lab/pets", files, branch="refs/convert/parquet")
    dataset = open_dataset("hf:lab/pets@refs/convert/parquet")
    assert dataset.header.test_count == 4
    assert "converted only a part" in notes_on(dataset)[1]


def test_without_a_network_or_room_the_cause_is_named(mock_hub, monkeypatch):
    mock_hub.publish("lab/pets", SHARDS, USUAL)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match=r"HF_HUB_OFFLINE is set.*data fetch hf:lab/pets"):
            open_dataset("hf:lab/pets")
    monkeypatch.setattr(snapshot.shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(UserError, match="100 bytes free"):
        open_dataset("hf:lab/pets")


@pytest.mark.parametrize(
    ("files", "damage", "message"),
    [(SHARDS, lambda b: b[::-1], "SHA256 hash"), (FOLDERS, lambda b: b[:9], "has 9 bytes")],
    ids=["large", "small"],
)
def test_a_damaged_file_is_refused_and_only_it_is_fetched_again(
    fingerprint, mock_hub, empty_home, files, damage, message
):
    mock_hub.publish("lab/pets", files)
    mock_hub.mishaps = [None] * (len(files) - 1) + [damage]
    with pytest.raises(UserError, match=f"{message}.*it will resume"):
        open_dataset("hf:lab/pets")
    mock_hub.sent.clear()
    assert open_dataset("hf:lab/pets").header.fingerprint == fingerprint
    assert 1 <= len(mock_hub.files_sent) < len(files)
    assert list((empty_home / "datasets" / "downloads").iterdir()) == []


def test_a_listed_path_cannot_leave_the_download_folder(fingerprint, mock_hub, tmp_path):
    strays = ["../../../../../cat/1.png", f"{tmp_path}/cat/1.png", "train\\..\\..\\cat\\1.png"]
    mock_hub.publish("lab/pets", FOLDERS | dict.fromkeys(strays, UNREAD))
    assert open_dataset("hf:lab/pets").header.fingerprint == fingerprint
    assert mock_hub.files_sent == set(FOLDERS)


def test_a_built_in_dataset_is_recognised(fingerprint, mock_hub, monkeypatch):
    known = replace(KNOWN_DATASETS["cifar100"], fingerprint=fingerprint)
    monkeypatch.setitem(KNOWN_DATASETS, "cifar100", known)
    mock_hub.publish("lab/pets", SHARDS, USUAL)
    assert open_dataset("hf:lab/pets").name == "cifar100"


def test_data_add_names_it_and_takes_a_known_datasets_own_reader(fingerprint, mock_hub, cli):
    mock_hub.publish("lab/pets", SHARDS, USUAL)
    assert fingerprint[:16] in cli("data", "add", "pets", "hf:lab/pets").stdout
    files = {f"AnnualCrop/AnnualCrop_{n}.jpg": noise(n) for n in range(5)}
    files |= {f"SeaLake/SeaLake_{n}.jpg": noise(9 + n) for n in range(5)}
    mock_hub.publish("lab/land", {"EuroSAT.zip": zipped(files)})
    header = add_dataset("eurosat", Reference("lab/land")).header
    assert header.class_names == ("annual crop land", "sea or lake")


def test_info_and_list_download_nothing(fingerprint, mock_hub, cli):
    commit = mock_hub.publish("lab/pets", SHARDS, USUAL)
    assert "`ocl-bench data fetch hf:lab/pets`" in cli("data", "info", "hf:lab/pets").stdout
    assert mock_hub.requests == []
    open_dataset("hf:lab/pets")
    facts = json.loads(cli("data", "info", "hf:lab/pets", "--json").stdout)
    assert facts["fingerprint"] == fingerprint
    assert f"hf:lab/pets@{commit}" in cli("list", "datasets").stdout


@pytest.mark.full
def test_a_run_is_reported_repeated_and_verified_after_the_dataset_has_changed(
    mock_hub, cli, empty_home
):
    commit = mock_hub.publish("lab/pets", SHARDS, USUAL)
    settings = {"protocol.image_size": 28, "scenario.tasks": 2}
    options = {"track": "demo", "backbone": "toy_clip", "device": "cpu", "settings": settings}
    ocl_bench.run("ncm", "cil", dataset="hf:lab/pets", **options)
    [record] = load_records([Path("results")])
    Path("study.toml").write_text(
        'track = "demo"\nmethods = ["ncm"]\nscenarios = ["cil"]\ndatasets = ["hf:lab/pets"]\n'
        'backbones = ["toy_clip"]\nseeds = [1]\n[set]\nprotocol.image_size = 28\nscenario.tasks = 2'
    )
    assert cli("sweep", "study.toml", "--out=swept", "--device=cpu").exit_code == 0
    assert [each.id for each in load_records([Path("swept")])] == [record.id]
    assert "hf:lab/pets, cil" in cli("report", "results", "--dataset=hf:lab/pets").stdout

    mock_hub.publish("lab/pets", {"data/train-0.parquet": TRAIN})
    command = repeat_command(record.run, [1])
    assert (f"hf:lab/pets@{commit}" in command.text, command.notes) == (True, [])
    shutil.rmtree(empty_home)
    assert cli(*shlex.split(command.text)[1:], "--out=again", "--device=cpu").exit_code == 0
    assert [each.id for each in load_records([Path("again")])] == [record.id]
    shutil.rmtree(empty_home)
    assert "every count is the same" in cli("verify", *Path("results").glob("*/*.json")).output
