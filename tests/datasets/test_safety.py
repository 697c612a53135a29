"""Archives, limits, changed folders, memory, and imports that meet or die."""

import io
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zlib
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from PIL import EpsImagePlugin

from ocl_bench.datasets import importer, source
from ocl_bench.datasets.catalog import add_dataset, open_dataset
from ocl_bench.errors import UserError
from own_data import files_of, load, tree
from support import encoded, noise, tarred, write_files, zipped

pytestmark = pytest.mark.usefixtures("empty_home")


def snapshot(root):
    return {
        f: (f.stat().st_mtime_ns, f.is_file() and f.read_bytes()) for f in [root, *root.rglob("*")]
    }


def test_the_users_files_are_never_changed(tmp_path):
    root = write_files(tree(tmp_path / "data" / "tree").parent, {"all.zip": zipped(files_of())})
    before = snapshot(root)
    for path in (root / "tree", root / "all.zip"):
        load(path)
        add_dataset("mine", path)
    assert snapshot(root) == before


def test_a_change_behind_a_name_is_announced_until_it_is_imported(cli, tmp_path):
    root = tree(tmp_path / "my data")
    cli("data", "add", "mine", root)
    write_files(root, {".DS_Store": b"x"})
    assert cli("data", "info", "mine").stderr == ""
    (root / "train/art/dog/3.png").unlink()
    assert f"ocl-bench data add mine '{root}' --replace" in cli("data", "info", "mine").stderr
    assert open_dataset("mine").header.train_count == 18
    cli("data", "add", "mine", root, "--replace")
    assert cli("data", "info", "mine").stderr == ""
    root.rename(tmp_path / "moved")
    assert (cli("data", "info", "mine").stderr, open_dataset("mine").header.train_count) == ("", 17)


def test_new_dates_alone_are_not_called_a_change_of_the_data(cli, tmp_path):
    root = tree(tmp_path / "data")
    cli("data", "add", "mine", root)
    os.utime(root / "train/art/dog/3.png", (1e9, 1e9))  # as restoring a backup does
    said = " ".join(cli("data", "info", "mine").stderr.split())
    assert "may have changed" in said
    assert "names, sizes or dates" in said


def test_files_of_one_size_and_date_that_swap_classes_are_noticed(tmp_path, empty_home):
    root = tree(tmp_path / "data", "{split}/{domain}/{name}/{i}.bmp".format, "BMP")
    a, b, spare = root / "train/art/dog/3.bmp", root / "train/art/train/6.bmp", tmp_path / "spare"
    for file in (a, b):
        os.utime(file, (1e9, 1e9))
    before = load(root).header.fingerprint
    for old, new in ((a, spare), (b, a), (spare, b)):
        old.rename(new)
    assert load(root).header.fingerprint != before
    assert len(list(empty_home.rglob("*.arrow"))) == 1


def linked(kind, target):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = kind, str(target)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/escaped"))
    return file.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        lambda out: zipped({"../../../../escaped": b"x"}),
        lambda out: zipped({"..\\..\\..\\..\\escaped": b"x"}),
        lambda out: tarred({"../../../../escaped": b"x"}),
        lambda out: linked(tarfile.SYMTYPE, out),
        lambda out: linked(tarfile.SYMTYPE, "../../../.."),
        lambda out: linked(tarfile.SYMTYPE, "link/.."),
        lambda out: linked(tarfile.LNKTYPE, out / "bad.archive"),
        lambda out: linked(tarfile.FIFOTYPE, ""),
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, make):
    write_files(tmp_path, {"bad.archive": make(tmp_path)})
    with pytest.raises(UserError, match=r"bad\.archive is refused: its entry"):
        add_dataset("mine", tmp_path / "bad.archive")
    assert list(tmp_path.rglob("escaped")) == []


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_absolute_name_stays_inside(tmp_path, clean, pack):
    write_files(tmp_path, {"all.archive": pack(files_of() | {str(tmp_path / "escaped"): b"x"})})
    assert load(tmp_path / "all.archive").header == clean.header
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_larger_than_the_disk_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**5))
    with pytest.raises(UserError, match="more than the disk has free"):
        load(write_files(tmp_path, {"a.archive": pack({"zeros": bytes(10**6)})}) / "a.archive")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.zip", zipped(files_of())[:4000]),
        ("a.zip", zipped(files_of())[:100] + bytes(50) + zipped(files_of())[150:]),
        ("a.tar.gz", tarred(files_of())[:4000]),
        ("a.tar", tarred(files_of(), "w")[: 20 * 1024]),
        ("a.tar", tarred(files_of(), "w")[: 20 * 1024 + 100]),
        ("a.rar", b"Rar!"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_damaged_archive_is_never_half_imported(tmp_path, name, content):
    with pytest.raises(UserError, match=f"{name} is not .* a whole zip or tar archive"):
        load(write_files(tmp_path, {name: content}) / name)


@pytest.mark.parametrize(
    "spelling", ["café".encode(), "cafe\u0301".encode(), "café".encode("cp437")]
)
def test_accents_survive_a_zip_that_names_no_encoding(tmp_path, clean, spelling):
    stand_in = "Q" * len(spelling)
    files = {name.replace("café", stand_in).replace("/", "\\"): c for name, c in files_of().items()}
    archive = zipped(files).replace(stand_in.encode(), spelling)
    assert load(write_files(tmp_path, {"a.zip": archive}) / "a.zip").header == clean.header


def test_a_class_is_decoded_alike_whatever_its_files_are_called(tmp_path):
    names = ["niño", "über", "猫"]
    files = {f"{n}/{stem}{i}.png": noise(i) for n in names for stem in ("a", "é") for i in range(5)}
    with mock.patch("zipfile.ZipInfo._encodeFilenameFlags", lambda i: (i.filename.encode(), 0)):
        write_files(tmp_path, {"a.zip": zipped(files)})
    assert load(tmp_path / "a.zip").header.class_names == tuple(names)


def test_a_tar_may_link_to_its_own_files(tmp_path, clean):
    root = tree(tmp_path / "data")
    (root / "train/art/dog/3.png").rename(root / ".kept")
    (root / "train/art/dog/3.png").symlink_to("../../../.kept")
    assert load(shutil.make_archive(tmp_path / "a", "tar", root)).header == clean.header


def test_postscript_named_as_an_image_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("it was run"))
    files = {"train/art/dog/ps.jpg": encoded(noise(0), "EPS")}
    with pytest.raises(UserError, match=r"ps\.jpg is not an image"):
        load(write_files(tree(tmp_path / "data"), files))


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    png = encoded(noise(0))
    header = b"IHDR" + struct.pack(">II", 20_000, 10_000) + png[24:29]
    huge = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    with pytest.raises(UserError, match=r"huge\.png has more than 178,956,970 pixels"):
        load(write_files(tree(tmp_path / "data"), {"train/art/dog/huge.png": huge}))


@pytest.mark.parametrize("name", ["", "labels.csv"])
def test_too_many_classes_are_refused_before_any_image_is_decoded(tmp_path, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_NAMES", 2)
    root = write_files(tmp_path / "data", {f"{c}/0.png": b"no image" for c in "abc"})
    (root / "labels.csv").write_text("".join(f"{c}/0.png,{c}\n" for c in "abc"))
    with pytest.raises(UserError, match="has 3 classes, and the limit is 2"):
        load(root / name)


def test_memory_does_not_grow_with_the_pixels_imported(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "_ROWS_PER_CHUNK", 16)
    monkeypatch.setattr(importer, "_THREADS", 2)
    image = np.zeros((224, 224, 3), np.uint8)
    splits = ("train", "test")
    samples = (source.Sample(image, "abc"[i % 3], split=splits[i % 2]) for i in range(1000))
    tracemalloc.start()
    importer.import_source(source.Source(samples, None), tmp_path / "store.arrow")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1000 * image.nbytes / 8


def command(*words, prelude=""):
    code = f"{prelude}\nfrom ocl_bench.cli import main; main()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, words)], **pipes)


WRITES_SLOWLY = """
import time
from ocl_bench.datasets import importer
importer._write = lambda *args, write=importer._write: (write(*args), time.sleep(1.5))
"""


def test_two_processes_importing_at_once_leave_one_whole_store(tmp_path, colours, clean):
    sources = {tmp_path / "clean": 18, colours: 120}
    running = [command("data", "add", "mine", path, prelude=WRITES_SLOWLY) for path in sources]
    errors = [process.communicate()[1] for process in running]
    [(winner, _), (_, refusal)] = sorted(
        zip(sources, errors, strict=True), key=lambda each: "Error" in each[1]
    )
    assert "already holds other data" in refusal
    assert open_dataset("mine").header.train_count == sources[winner]


def test_a_killed_import_leaves_no_store_and_is_cleared_by_the_next(tmp_path, empty_home):
    archive = write_files(tmp_path, {"a.zip": zipped(files_of())}) / "a.zip"
    dies = WRITES_SLOWLY.replace("time.sleep(1.5)", "__import__('os')._exit(9)")
    killed = command("data", "add", "mine", archive, prelude=dies)
    killed.communicate()
    assert (killed.returncode, list(empty_home.rglob("*.arrow"))) == (9, [])
    add_dataset("mine", archive)
    assert sorted(f.name for f in (empty_home / "datasets").iterdir() if f.suffix != ".lock") == [
        "mine.arrow",
        "mine.origin",
    ]
