import gc
import importlib
import json
import sys
import textwrap
import threading
from functools import cache, partial
from http.server import ThreadingHTTPServer

import numpy as np
import open_clip
import pytest
import torch
import transformers
from click.testing import CliRunner

from ocl_bench import plugins
from ocl_bench.cli import main
from ocl_bench.datasets import download
from ocl_bench.plugins.methods import find_method
from ocl_bench.runner.experiment import Experiment
from ocl_bench.runner.request import resolve
from support import COLOURS, FileHandler, Rig, Server, needed_settings, noise, write_files


@pytest.fixture(scope="session", autouse=True)
def _shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_BENCH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("COLUMNS", raising=False)
        patch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it would disable a child's benchmarks
        yield


@pytest.fixture(scope="session", autouse=True)
def _installed_packages_are_scanned_once(tmp_path_factory):
    """A scan reads a file of every package. Only a test's own folder on the path can change it."""
    scan, temporary = plugins.entry_points, str(tmp_path_factory.getbasetemp())
    remembered = cache(scan)

    def entry_points(group):
        has_own_packages = any(folder.startswith(temporary) for folder in sys.path)
        return (scan if has_own_packages else remembered)(group=group)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "entry_points", entry_points)
        yield


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that the libraries have imported


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _datasets_come_only_from_loopback(monkeypatch):
    def guarded(folder, file):
        assert download.address(file).startswith("http://127.0.0.1:")
        download.download_into(folder, file)

    monkeypatch.setattr("ocl_bench.datasets.catalog.download_into", guarded)


@pytest.fixture
def server(tmp_path):
    folder = tmp_path / "www"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(FileHandler, directory=folder)) as running:
        running.requested, running.cut_off = [], False
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield Server(folder, running)
        running.shutdown()


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Put a package on the path, as pip would, with an entry point for its `Mine`."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(group, source, name="mine"):
        (site / "my_plugin.py").write_text(textwrap.dedent(source))
        info = site / "my_plugin-1.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text("Name: my-plugin\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[ocl_bench.{group}]\n{name} = my_plugin:Mine\n")
        sys.modules.pop("my_plugin", None)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("my_plugin", None)


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_BENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Six classes that even a random backbone separates, in two domains: 120 + 48 images."""
    files = {}
    for split, count in (("train", 10), ("test", 4)):
        for domain, spread in (("calm", 15), ("noisy", 60)):
            for name, colour in COLOURS.items():
                for number in range(count):
                    pixels = noise(len(files), (16, 16), np.array(colour), spread)
                    files[f"{split}/{domain}/{name}/{number}.png"] = pixels
    return write_files(tmp_path_factory.mktemp("data") / "colours", files)


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """A folder in the transformers format: twelve blocks, as the methods expect, but narrow."""
    folder = tmp_path_factory.mktemp("models") / "tiny_vit"
    config = transformers.ViTConfig(
        hidden_size=32,
        num_attention_heads=2,
        intermediate_size=64,
        image_size=28,
        patch_size=14,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    transformers.ViTModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """The name of a small open_clip architecture."""
    file = tmp_path_factory.mktemp("models") / "tiny-clip.json"
    vision = {"image_size": 28, "layers": 5, "width": 32, "head_width": 16, "patch_size": 14}
    text = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 3}
    file.write_text(json.dumps({"embed_dim": 24, "vision_cfg": vision, "text_cfg": text}))
    open_clip.add_model_config(file)
    return file.stem


@pytest.fixture(scope="session")
def tiny_options(colours, tiny_vit, tiny_clip):
    def options(method):
        chosen = {"track": "demo", "dataset": str(colours), "device": "cpu"}
        if find_method(method).cls.needs_text:
            return chosen | {"backbone": tiny_clip, "weights": "random"}
        return chosen | {"backbone": str(tiny_vit)}

    return options


TINY_PROTOCOL = ("protocol.image_size=28", "protocol.batch_size=8", "protocol.eval_period=30")


@pytest.fixture(scope="session")
def experiment(tiny_options):
    def build(method, *settings, scenario="mid_blurry", **options):
        options = tiny_options(method) | options
        assignments = [*TINY_PROTOCOL, *needed_settings(method), *settings]
        return Experiment(resolve(method, scenario, assignments=assignments, **options))

    return build


@pytest.fixture(scope="session")
def rig(experiment):
    def build(method, *settings, **options):
        built = experiment(method, *settings, **options)
        pool = built.pool("train")
        return Rig(built, pool, built.new_method(1, pool))

    return build


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def run(cli, tiny_options):
    """`ocl-bench run` on the tiny data. Later flags win."""

    def invoke(method, *words, like=None):
        flags = [f"--{flag}={value}" for flag, value in tiny_options(like or method).items()]
        flags += [f"--set={setting}" for setting in (*TINY_PROTOCOL, *needed_settings(method))]
        return cli("run", "--method", method, "--scenario", "mid_blurry", *flags, *words)

    return invoke
