import platform
import subprocess
import sys

import pytest
import torch

from ocl_baselines.mvp import Mvp
from ocl_bench.backbones.backbone import Backbone


@pytest.mark.parametrize("place", [(Backbone, "to"), (Mvp, "observe"), (Mvp, "predict")])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_gpu_ends_with_advice(run, monkeypatch, tmp_path, place, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(*place, fail)
    result = run("mvp")
    assert result.exit_code == 1
    assert "ran out of memory" in result.stderr
    assert "protocol.batch_size" in result.stderr
    assert not list(tmp_path.rglob("*.json"))


def test_so_does_a_tensor_too_large_for_the_host(run, monkeypatch):
    monkeypatch.setattr(Mvp, "observe", lambda self, batch: torch.empty(2**60, dtype=torch.uint8))
    assert "ran out of memory" in run("mvp").stderr


def test_other_errors_keep_their_traceback(run, monkeypatch):
    monkeypatch.setattr(Mvp, "observe", lambda self, batch: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        run("mvp")


FEWEST_PAGE_FAULTS = """
import resource, torch
from ocl_bench.runner.experiment import Experiment
from ocl_bench.runner.request import resolve

def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    torch.ones(100_000_000, dtype=torch.uint8)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

Experiment(resolve("ncm", "mid_blurry", **{options!r}))
print(min(page_faults() for _ in range(20)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize("opts_out", [False, True])
def test_a_cpu_run_reuses_the_memory_of_large_tensors(tiny_options, monkeypatch, opts_out):
    """In a process of its own, since the setting lasts as long as the process."""
    if opts_out:
        monkeypatch.setenv("MALLOC_MMAP_MAX_", "65536")
    script = FEWEST_PAGE_FAULTS.format(options=tiny_options("ncm"))
    faults = int(subprocess.check_output([sys.executable, "-c", script]))
    assert (faults > 40) == opts_out  # fresh memory has a fault for each page, of 2 MB at most
