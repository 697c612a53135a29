"""The two CIFARs and CORe50, whose copies come in many forms."""

import hashlib
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import miniatures
from ocl_bench.datasets.catalog import add_dataset, notes_on, open_dataset, stored_names
from ocl_bench.datasets.known import KNOWN_DATASETS
from ocl_bench.datasets.official import cifar10, cifar100
from ocl_bench.errors import UserError
from support import encoded, noise, real_data, tarred, write_files

pytestmark = pytest.mark.usefixtures("empty_home")

NAMES = ["apple", "aquarium_fish"]
IMAGES = {
    split: [(noise(start + i, (32, 32)), i % 2) for i in range(4)]
    for split, start in (("train", 0), ("test", 10))
}


@pytest.fixture
def official(tmp_path, monkeypatch):
    contents = {"meta": {"fine_label_names": NAMES}}
    for split, images in IMAGES.items():
        data = np.stack([pixels.transpose(2, 0, 1).ravel() for pixels, _ in images])
        contents[split] = {"data": data, "fine_labels": [label for _, label in images]}
    files = {name: pickle.dumps(content) for name, content in contents.items()}
    for name, content in files.items():
        monkeypatch.setitem(cifar100.OFFICIAL_MD5, name, hashlib.md5(content).hexdigest())
    return write_files(tmp_path / "source" / "cifar-100-python", files)


@pytest.fixture
def archive(server, official, monkeypatch):
    """The file that the server offers as CIFAR-100."""
    files = {f"{official.name}/{file.name}": file.read_bytes() for file in official.iterdir()}
    source = [server.offer("cifar.tar.gz", tarred(files))]
    known = replace(cifar100.CIFAR100, source=source, fallback=())
    monkeypatch.setitem(KNOWN_DATASETS, "cifar100", known)
    return server.folder / "cifar.tar.gz"


def test_the_download_equals_the_same_images_in_folders(tmp_path, archive):
    files = {
        f"{split}/{NAMES[label]}/{i}.png": pixels
        for split, images in IMAGES.items()
        for i, (pixels, label) in enumerate(images)
    }
    downloaded = open_dataset("cifar100").header
    assert downloaded == open_dataset(str(write_files(tmp_path / "folders", files))).header
    archive.unlink()
    assert open_dataset("cifar100").header == downloaded


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda file: file.unlink(), "404"), (lambda file: file.write_bytes(b"cut"), "MD5 hash")],
)
def test_a_failed_download_names_the_manual_route(archive, damage, cause):
    damage(archive)
    with pytest.raises(UserError, match=f"{cause}.*ocl-bench data add cifar100 PATH"):
        open_dataset("cifar100")
    assert stored_names() == []


def test_a_local_copy_is_added_packed_or_unpacked(official, archive):
    for path in (official, official.parent, archive):
        assert add_dataset("cifar100", path, replace=True).header.class_names == tuple(NAMES)
        assert open_dataset(str(path)).header.class_names == tuple(NAMES)


def test_only_the_official_bytes_are_unpickled(official):
    (official / "train").write_bytes(pickle.dumps("anything else"))
    with pytest.raises(UserError, match="checksum differs"):
        add_dataset("cifar100", official)


def test_core50_holds_out_whole_recordings(tmp_path):
    files = {
        f"core50_128x128/s{s}/o{o}/C_{s:02}_{o:02}_000.png": noise(50 * s + o)
        for s in (2, 3, 10, 11)
        for o in (2, 50)
    }
    root = write_files(tmp_path / "download", files)
    for dataset in (add_dataset("core50", root), open_dataset(str(root))):
        test = dataset.labels("test")
        assert test.class_names == ("plug_adapter2", "remote_control5")
        assert {test.domain_names[domain] for domain in test.domains} == {"s03", "s10"}


def test_core50_is_also_added_as_class_folders_but_not_as_the_official_data(tmp_path):
    files = {f"{s}/cup{n}/0.png": noise(n + 9 * len(s)) for s in ("train", "test") for n in (1, 2)}
    dataset = add_dataset("core50", write_files(tmp_path / "copy", files))
    assert dataset.header.class_names == ("cup1", "cup2")
    assert notes_on(dataset) == ("This is not the official CORe50: its images have no domains.",)


def as_on_the_hub(known, names):
    return {
        download.file_name: miniatures.parquet(
            [{"img": {"bytes": encoded(pixels, "PNG")}, "label": n} for pixels, n in images], names
        )
        for download, images in zip(known.source, IMAGES.values(), strict=True)
    }


def test_the_authors_host_is_the_fallback_for_the_hub(server, archive, monkeypatch, empty_home):
    files = as_on_the_hub(cifar100.CIFAR100, NAMES)
    source = [server.offer(name, content) for name, content in files.items()]
    known = replace(cifar100.CIFAR100, source=source, fallback=KNOWN_DATASETS["cifar100"].source)
    monkeypatch.setitem(KNOWN_DATASETS, "cifar100", known)
    from_hub = open_dataset("cifar100")
    assert server.running.requested == [f"/{name}" for name in files]

    from_hub.path.unlink()
    (server.folder / source[1].file_name).unlink()
    assert open_dataset("cifar100").header == from_hub.header
    assert server.running.requested[-1] == "/cifar.tar.gz"
    assert list((empty_home / "datasets" / "downloads").iterdir()) == []

    from_hub.path.unlink()
    archive.unlink()
    with pytest.raises(UserError, match=r"test-00000.* failed: 404.*cifar\.tar\.gz failed: 404"):
        open_dataset("cifar100")


def test_a_folder_with_the_fallbacks_archive_is_added(archive, monkeypatch):
    monkeypatch.setitem(KNOWN_DATASETS, "cifar100", cifar100.CIFAR100)
    archive.rename(archive.with_name("cifar-100-python.tar.gz"))
    assert add_dataset("cifar100", archive.parent).header.class_names == tuple(NAMES)


def test_cifar10_is_one_dataset_from_the_hub_and_from_its_author(tmp_path, monkeypatch):
    def batch(images):
        rows = np.array([pixels.transpose(2, 0, 1).ravel() for pixels, _ in images], np.uint8)
        return pickle.dumps({"data": rows, "labels": [label for _, label in images]})

    files = {f"data_batch_{n + 1}": batch(IMAGES["train"][n : n + 1]) for n in range(5)}
    files["test_batch"] = batch(IMAGES["test"])
    files["batches.meta"] = pickle.dumps({"label_names": NAMES})
    packed = tarred(miniatures.under("cifar-10-batches-py", files))
    folder = write_files(tmp_path / "authors", {"cifar-10-python.tar.gz": packed})
    with pytest.raises(UserError, match="not the official CIFAR-10 file"):
        add_dataset("cifar10", folder)
    for name, content in files.items():
        monkeypatch.setitem(cifar10.OFFICIAL_MD5, name, hashlib.md5(content).hexdigest())
    header = add_dataset("cifar10", folder).header
    copy = write_files(tmp_path / "hub", as_on_the_hub(cifar10.CIFAR10, NAMES))
    assert add_dataset("cifar10", copy, replace=True).header == header


@pytest.mark.full
def test_real_cifar100_with_the_hubs_spelling_has_the_official_fingerprint(tmp_path):
    for file in real_data("cifar100").iterdir():
        table = pq.read_table(file)
        misspelt = table.schema.metadata[b"huggingface"].replace(b'"crab"', b'"cra"')
        assert b'"cra"' in misspelt
        copy = table.replace_schema_metadata({b"huggingface": misspelt})
        write_files(
            tmp_path / "hub", {file.name: miniatures.written(partial(pq.write_table, copy))}
        )
    dataset = open_dataset(str(tmp_path / "hub"))
    assert (dataset.name, dataset.header.fingerprint[:16]) == ("cifar100", "44efdc493a69c3e4")
