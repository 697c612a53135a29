import json

import numpy as np
import open_clip
import pytest
import torch
import transformers
from click.testing import CliRunner

from ocl_bench.cli import main
from ocl_bench.runner.experiment import Experiment
from ocl_bench.runner.methods import find_method
from ocl_bench.runner.request import resolve
from support import COLOURS, Rig, noise, write_files


@pytest.fixture(scope="session", autouse=True)
def _shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_BENCH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("COLUMNS", raising=False)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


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
    vision = {"image_size": 28, "layers": 3, "width": 32, "head_width": 16, "patch_size": 14}
    text = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2}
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
        return Experiment(
            resolve(method, scenario, assignments=TINY_PROTOCOL + settings, **options)
        )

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
        flags += [f"--set={setting}" for setting in TINY_PROTOCOL]
        return cli("run", "--method", method, "--scenario", "mid_blurry", *flags, *words)

    return invoke
