"""Where torch.compile keeps its code."""

from pathlib import Path

import pytest
from torch._inductor.runtime.cache_dir_utils import cache_dir

from ocl_bench.backbones.engine import Engine


@pytest.fixture
def folder_at_compilation(experiment, monkeypatch, empty_home):
    folders = []
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")  # so that it is put back afterwards
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR")
    monkeypatch.setattr("ocl_bench.runner.hardware.can_compile", lambda device: True)
    monkeypatch.setattr(Engine, "compile", lambda self: folders.append(Path(cache_dir())))
    return lambda: experiment("ncm") and folders[-1]


def test_it_is_under_our_home_though_torch_has_set_its_own(folder_at_compilation, empty_home):
    cache_dir()
    assert folder_at_compilation().parent == empty_home / "cache"


def test_the_users_choice_wins(folder_at_compilation, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "mine"))
    assert folder_at_compilation() == tmp_path / "mine"
