"""Every declared dataset, downloaded in miniature from a server on loopback."""

import json
import pickle
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import miniatures
from ocl_bench.datasets import spec
from ocl_bench.datasets.archives import is_archive, unpack
from ocl_bench.datasets.catalog import add_dataset, fetch_dataset, notes_on, open_dataset
from ocl_bench.datasets.known import KNOWN_DATASETS
from ocl_bench.errors import UserError
from support import REPOSITORY, noise, write_files, zipped

pytestmark = pytest.mark.usefixtures("empty_home")

TESTED_APART = {"cifar100", "core50", "cub_cars_aircraft", "fashion_styles"}


@pytest.fixture
def offer(server, monkeypatch):
    def serve(name, rows):
        files, known = getattr(miniatures, name)(rows, monkeypatch), KNOWN_DATASETS[name]
        assert set(files) == {download.file_name for download in known.source}
        source = [server.offer(f"{name}/{file}", content) for file, content in files.items()]
        known = replace(known, source=source, fallback=(), image_count=1)
        monkeypatch.setitem(KNOWN_DATASETS, name, known)
        return server.folder / name

    return serve


def contents(dataset):
    found = []
    for split in ("train", "test"):
        labels = dataset.labels(split)
        levels = np.rint(dataset.pixels(split, labels.samples).mean((1, 2, 3)) / 4) * 4
        for level, domain, label in zip(levels, labels.domains, labels.classes, strict=True):
            found.append((level, split, labels.domain_names[domain], labels.class_names[label]))
    return sorted(found)


def assert_holds(dataset, rows):
    found = contents(dataset)
    if rows[0][1] is None:  # no official split
        assert dataset.header.test_count == len(rows) // 5
        found = [(level, None, *rest) for level, _, *rest in found]
    assert found == rows


@pytest.mark.parametrize("name", sorted(set(KNOWN_DATASETS) - TESTED_APART))
def test_each_image_gets_its_label_by_every_route(name, offer, tmp_path, empty_home):
    downloads = offer(name, rows := miniatures.Rows())
    fetched = fetch_dataset(name)
    assert_holds(fetched, rows)
    assert {f.suffix for f in empty_home.rglob("*") if f.is_file()} <= {".arrow", ".lock"}

    by_hand = tmp_path / "my copy" / "of it"
    by_hand.mkdir(parents=True)
    for file in downloads.iterdir():
        (unpack if is_archive(file.name) else shutil.copy)(file, by_hand)
    for path in (downloads, by_hand.parent):
        assert add_dataset(name, path, replace=True).header == fetched.header


@pytest.mark.parametrize("name", ["stanford_cars", "sun397"])
def test_the_authors_layout_is_read_where_the_download_is_a_mirror(name, tmp_path):
    files = getattr(miniatures, f"{name}_by_hand")(rows := miniatures.Rows(), None)
    assert_holds(add_dataset(name, write_files(tmp_path / "copy", files)), rows)


def test_folders_that_unpacking_has_doubled_are_read(tmp_path):
    files = miniatures.stanford_cars_by_hand(rows := miniatures.Rows(), None)
    kaggle = {
        re.sub(r"^(cars_t\w+/)", r"\1\1", name).replace("devkit/", "car_devkit/devkit/"): content
        for name, content in files.items()
    }
    assert_holds(add_dataset("stanford_cars", write_files(tmp_path / "copy", kaggle)), rows)


def test_a_copy_that_someone_has_split_keeps_both_splits(tmp_path):
    files = {
        f"{split}/{name}/{name}_{i}.jpg": noise(10 * i + len(name))
        for split, numbers in (("train", (2, 3, 4)), ("test", (1, 5)))
        for name in ("AnnualCrop", "Forest")
        for i in numbers
    }
    header = add_dataset("eurosat", write_files(tmp_path / "copy", files)).header
    assert (header.train_count, header.test_count) == (6, 4)


def test_an_archive_beside_its_unpacked_copy_counts_once(tmp_path):
    frames = {f"s{s}/o{o}/{s}.png": noise(10 * s + o) for s in (1, 3) for o in (1, 2)}
    archive = zipped({f"core50_128x128/{name}": frame for name, frame in frames.items()})
    folder = write_files(tmp_path / "copy", frames | {"core50_128x128.zip": archive})
    assert add_dataset("core50", folder).header.train_count == 2


def test_three_datasets_make_one_stream_and_follow_their_parts(offer, tmp_path):
    rows = miniatures.Rows()
    for part in KNOWN_DATASETS["cub_cars_aircraft"].parts:
        offer(part, rows)
    union = open_dataset("cub_cars_aircraft")
    assert_holds(union, rows)
    assert notes_on(union)[1].startswith("cub200: This is not the official CUB-200-2011")
    birds = {f"{n}/{i}.png": noise(i + ord(n)) for n in "az" for i in range(5)}
    add_dataset("cub200", write_files(tmp_path / "birds", birds), replace=True)
    assert "Cardinal" not in open_dataset("cub_cars_aircraft").header.class_names


def test_clips_of_one_video_stay_on_one_side_of_the_validation_split(offer):
    offer("ucf101", miniatures.Rows())
    dataset = fetch_dataset("ucf101")
    levels = dataset.pixels("train", dataset.carved()[1].samples).mean((1, 2, 3))
    _, clips = np.unique(np.rint(levels / 4) // 2, return_counts=True)
    assert list(clips) == [2, 2]


def test_a_missing_extra_or_a_small_disk_is_named_before_any_download(monkeypatch):
    monkeypatch.setattr(spec, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="'video' extra"):
        fetch_dataset("ucf101")
    monkeypatch.setitem(
        KNOWN_DATASETS, "food101", replace(KNOWN_DATASETS["food101"], image_count=10**12)
    )
    with pytest.raises(UserError, match=r"GB free\. Set OCL_BENCH_HOME"):
        fetch_dataset("food101")


def test_digits_that_are_more_than_tensors_are_not_unpickled(offer, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    folder = offer("idigits", miniatures.Rows())
    (folder / "synth_train.pt.gz").unlink()
    (folder / "synth_train.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(UserError, match=r"idigits.synth_train\.pt holds more than tensors"):
        add_dataset("idigits", folder)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("domainnet", lambda f: (f / "real_test.txt").unlink(), "domainnet lacks real_test.txt"),
        ("domainnet", lambda f: (f / "real_test.txt").write_text("x"), "does not hold DomainNet"),
        ("flowers102", lambda f: (f / "setid.mat").unlink(), "official layout, which has setid"),
        ("ucf101", lambda f: (f / "UCF-101.zip").unlink(), "lacks the clip v_Hand"),
    ],
)
def test_an_incomplete_copy_is_explained(offer, name, damage, message):
    damage(folder := offer(name, miniatures.Rows()))
    with pytest.raises(UserError, match=message):
        add_dataset(name, folder)


def test_an_official_layout_given_as_a_plain_path_is_pointed_to_its_reader(offer):
    archive = offer("eurosat", miniatures.Rows()) / "EuroSAT.zip"
    assert "`ocl-bench data add eurosat PATH`" in notes_on(open_dataset(str(archive)))[0]
    archive = offer("tiny_imagenet", miniatures.Rows()) / "tiny-imagenet-200.zip"
    with pytest.raises(UserError, match="data add tiny_imagenet PATH"):
        open_dataset(str(archive))


def test_every_dataset_is_listed_credited_documented_and_pinned(cli):
    docs = (REPOSITORY / "docs" / "datasets.md").read_text(encoding="utf-8")
    assert [d["name"] for d in json.loads(cli("list", "datasets", "--json").stdout)] == list(
        KNOWN_DATASETS
    )
    for name, known in KNOWN_DATASETS.items():
        assert f"| `{name}` |" in docs
        assert re.search(r"20\d\d$", known.credit)
        for download in known.downloads:
            if isinstance(download, spec.HubDownload) and "TrainTestSplits" not in download.url:
                assert re.search("/resolve/[0-9a-f]{40}/", download.url)
            if download.checksum or name not in ("office_home", "sun397"):
                assert re.fullmatch("md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", download.checksum)
