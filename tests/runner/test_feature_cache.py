"""A damaged cache of frozen features is recomputed, and never changes a score."""

import os
import stat

import pytest
import torch
from safetensors.torch import save_file

from ocl_bench.runner.feature_cache import FeatureCache
from support import load_records

pytestmark = pytest.mark.usefixtures("empty_home")

TENSORS = {"features": torch.arange(1.0, 7.0).view(2, 3), "flops": torch.tensor(1234)}


def only_file(home):
    [file] = home.rglob("*.safetensors")
    return file


def as_lists(tensors):
    return tensors and {name: (each.dtype, each.tolist()) for name, each in tensors.items()}


def test_no_flipped_bit_is_read_as_other_features(empty_home):
    cache = FeatureCache("key")
    cache.write(0, TENSORS)
    assert as_lists(cache.read(0, TENSORS)) == as_lists(TENSORS)
    file = only_file(empty_home)
    whole = file.read_bytes()
    for bit in range(0, 8 * len(whole), 7):  # every byte, and every position within one
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        file.write_bytes(damaged)
        assert as_lists(cache.read(0, TENSORS)) in (None, as_lists(TENSORS)), bit


def test_a_file_in_another_files_place_is_not_read(empty_home):
    cache, other = FeatureCache("key"), FeatureCache("other")
    cache.write(0, TENSORS)
    file = only_file(empty_home)
    other.write(0, TENSORS)
    [others] = set(empty_home.rglob("*.safetensors")) - {file}
    for place in (others, file.with_stem("1")):
        place.write_bytes(file.read_bytes())
    assert (cache.read(1, TENSORS), other.read(0, TENSORS)) == (None, None)


def test_a_file_without_checksums_is_replaced_without_alarm(empty_home, capsys):
    cache = FeatureCache("key")
    cache.write(0, TENSORS)
    save_file(TENSORS, only_file(empty_home))
    assert (cache.read(0, TENSORS), capsys.readouterr().err) == (None, "")


def test_other_users_can_read_the_cache(empty_home):
    before = os.umask(0o002)
    try:
        FeatureCache("key").write(0, TENSORS)
    finally:
        os.umask(before)
    assert stat.S_IMODE(only_file(empty_home).stat().st_mode) == 0o664


def test_a_run_mends_a_damaged_cache_and_scores_the_same(run, empty_home, tmp_path):
    run("ncm", "--out=sound")
    files = {file: file.read_bytes() for file in empty_home.rglob("*.safetensors")}
    for file, whole in files.items():
        header = 8 + int.from_bytes(whole[:8], "little")
        file.write_bytes(whole[:header] + bytes(len(whole) - header))
    assert "are damaged, so they are recomputed" in run("ncm", "--out=mended").stderr
    assert "damaged" not in run("ncm", "--out=later").stderr
    sound, mended = (load_records([tmp_path / out])[0].outcome for out in ("sound", "mended"))
    assert mended.evaluations == sound.evaluations
    assert mended.cost.train_flops == sound.cost.train_flops
