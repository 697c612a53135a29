"""`data fetch`, `data info`, and datasets of plugins."""

import json
from dataclasses import replace
from pathlib import Path

import huggingface_hub.constants
import pytest

import miniatures
from ocl_bench.datasets.catalog import open_dataset, stored_names
from ocl_bench.datasets.known import KNOWN_DATASETS
from support import documented_code, noise, write_files, zipped

pytestmark = pytest.mark.usefixtures("empty_home", "pauses")


@pytest.fixture
def pets(server, monkeypatch):
    files = miniatures.oxford_pets(miniatures.Rows(), None)
    source = [server.offer(name, content) for name, content in files.items()]
    known = replace(KNOWN_DATASETS["oxford_pets"], source=source, stored_side=12)
    monkeypatch.setitem(KNOWN_DATASETS, "oxford_pets", known)
    return files


@pytest.fixture
def hub(server, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
    return server


def test_fetch_downloads_once_unless_told_to_replace(cli, pets, server):
    for flags, requests in (([], 2), ([], 2), (["--replace"], 4)):
        result = cli("data", "fetch", "oxford_pets", *flags)
        assert result.stdout.startswith("oxford_pets: 3 training and 3 test images, 3 classes")
        assert len(server.running.requested) == requests
    assert "not the official Oxford-IIIT Pets: it has 6 images, not 7,349" in result.stderr


def test_a_slip_in_any_name_is_refused_before_the_first_download(cli, pets, server):
    assert (
        "Did you mean 'tiny_imagenet'" in cli("data", "fetch", "oxford_pets", "tinyimagenet").stderr
    )
    assert server.running.requested == []


def test_a_download_that_is_always_cut_off_leaves_no_store(cli, pets, server):
    server.running.cut_off = True
    result = cli("data", "fetch", "oxford_pets")
    assert result.exit_code == 1
    assert "images.tar.gz failed" in result.stderr
    assert "`ocl-bench data add oxford_pets PATH`" in result.stderr
    assert stored_names() == []


def test_after_a_dead_link_the_finished_files_are_not_fetched_again(cli, pets, server):
    (server.folder / "annotations.tar.gz").unlink()
    assert "404" in cli("data", "fetch", "oxford_pets").stderr
    assert stored_names() == []
    write_files(server.folder, pets)
    assert cli("data", "fetch", "oxford_pets").exit_code == 0
    assert server.running.requested == ["/images.tar.gz", "/annotations.tar.gz"]


def test_a_run_that_cannot_download_names_the_manual_route(run, hub, monkeypatch):
    monkeypatch.setitem(KNOWN_DATASETS, "pacs", replace(KNOWN_DATASETS["pacs"], stored_side=1))
    assert "ocl-bench data add pacs PATH" in run("ncm", "--dataset=pacs").stderr


def test_without_a_checksum_of_ours_the_hubs_is_checked(cli, hub, monkeypatch):
    known = replace(KNOWN_DATASETS["office_home"], stored_side=1)
    monkeypatch.setitem(KNOWN_DATASETS, "office_home", known)
    files = miniatures.office_home(miniatures.Rows(), None)
    write_files(hub.folder, {file.url: files[file.file_name] for file in known.source})
    with monkeypatch.context() as patch:
        patch.setattr("support.FileHandler.copyfile", lambda _, a, b: b.write(a.read()[::-1]))
        assert "SHA256 hash" in cli("data", "fetch", "office_home").stderr
    assert cli("data", "fetch", "office_home").exit_code == 0


def test_info_counts_by_split_class_and_domain(cli, colours):
    facts = json.loads(cli("data", "info", colours, "--json").stdout)
    assert facts["images"] == {"train": 120, "test": 48, "validation": 24}
    assert facts["domains"]["noisy"] == {"train": 60, "test": 24, "validation": 12}
    assert facts["classes"]["dark_grey"] == {"train": 20, "test": 8, "validation": 4}
    lines = [line.split() for line in cli("data", "info", "fashion_styles").stdout.splitlines()]
    assert ["all", "1,000", "200", "200"] in lines
    assert ["sketch", "250", "50", "50"] in lines


def test_info_downloads_nothing_and_lists_the_files(cli):
    shown = cli("data", "info", "cub_cars_aircraft").stdout
    assert "CUB_200_2011.tgz  sha256:0c685df5" in shown
    assert (shown.count("  https://"), stored_names()) == (6, [])


def test_a_name_cannot_steer_the_terminal(cli, tmp_path):
    files = {
        f"{name}/{i}.png": noise(i + len(name)) for name in ("a\x1b[2J", "b") for i in range(5)
    }
    result = cli("data", "info", write_files(tmp_path / "data", files))
    assert "a [2J" in result.stdout


def test_a_folder_keeps_its_meaning_though_a_dataset_has_its_name(cli, colours):
    Path("eurosat").symlink_to(colours)
    assert open_dataset("eurosat").header.train_count == 120


def test_the_documented_dataset_is_listed_fetched_and_run(plugin, server, cli, run, colours):
    files = {
        f"leaves/{f.parts[-2]}_{f.parts[-3]}_{f.parts[-4]}_{f.stem}.jpg".replace(
            "dark_", ""
        ): f.read_bytes()
        for f in colours.rglob("*.png")
    }
    download = server.offer("leaves.zip", zipped(files))
    code = documented_code("docs/datasets.md", "DatasetSpec(")
    code = code.replace("https://example.org/leaves.zip", download.url)
    plugin("datasets", code.replace("sha256:...", download.checksum), name="leaves")
    assert "leaves" in cli("list", "datasets").stdout
    assert (
        "120 training and 48 test images, 6 classes, 2 domains"
        in cli("data", "fetch", "leaves").stdout
    )
    assert "A_last 100.00" in run("ncm", "--dataset=leaves").stdout


TEMPLATE = """
from pathlib import Path
import numpy as np
from PIL import Image
from ocl_bench import DatasetSpec, Sample

def read(folder):
    for i in range(10):
        grey, name = np.full((4, 4), i, np.uint8), "ab"[i % 2]
        yield {}

Mine = DatasetSpec(title="Mine", source=Path(__file__), read=read)
"""


def test_a_reader_may_give_arrays_or_pillow_images(plugin, cli):
    printed = set()
    reused = "np.add(grey, 0, out=vars(read).setdefault('buffer', grey))"
    for image in ("grey", "np.dstack([grey] * 3)", "Image.fromarray(grey)", reused):
        plugin("datasets", TEMPLATE.format(f"Sample({image}, name)"))
        printed.add(cli("data", "fetch", "mine", "--replace").stdout)
    [line] = printed
    assert line.startswith("mine: 8 training and 2 test images")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TEMPLATE.format("grey, name"), "gave a tuple, not a Sample"),
        (TEMPLATE.format("Sample(grey, i)"), "must be text"),
        (TEMPLATE.format("Sample(grey, name, split='val')"), "not 'val'"),
        (TEMPLATE.format("Sample(grey / 9, name)"), "not float64 [4, 4]"),
        (TEMPLATE.format("Sample(np.stack([grey] * 3), name)"), "uint8 [h, w, 3]"),
        ("import ocl_bench; Mine = ocl_bench.DatasetSpec(title='x')", "data add mine PATH"),
        ("import ocl_bench; Mine = ocl_bench.DatasetSpec(title='x', source='x')", "a pathlib.Path"),
        ("Mine = 1", "not an instance of ocl_bench.DatasetSpec"),
        ("import absent", "dataset 'mine' of the package my-plugin failed to import"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_faulty_dataset_is_explained_and_harms_no_other(plugin, cli, source, message):
    plugin("datasets", source)
    result = cli("data", "fetch", "mine")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
    assert "cifar100" in cli("list", "datasets").stdout
    assert cli("data", "fetch", "fashion_styles").exit_code == 0


def test_a_plugin_keeps_a_name_that_was_built_in_after_it(plugin, cli):
    plugin("datasets", TEMPLATE.format("Sample(grey, name)"), name="cifar10")
    result = cli("data", "fetch", "cifar10")
    assert result.stdout.startswith("cifar10: 8 training and 2 test images")
    assert "official" not in result.stderr
