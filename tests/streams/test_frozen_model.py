"""A model that never learns shows what a stream and its evaluation alone do to a score."""

import numpy as np
import pytest

from ocl_bench.datasets.catalog import open_dataset
from ocl_scenarios.manifest import Manifest
from ocl_scenarios.registry import SCENARIOS
from support import load_records

FROZEN = """
import torch
from ocl_bench import Method

class Mine(Method):
    def observe(self, batch):
        pass

    def predict(self, images, classes):
        pixels = images.pixels.flatten(1).float()
        return torch.stack([pixels[:, 3 * sum(map(ord, name)) % 256] for name in classes], 1)
"""


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_its_counts_follow_from_its_logits_and_the_classes_first_positions(
    plugin, run, colours, tmp_path, scenario
):
    plugin("methods", FROZEN)
    settings = ["--set=scenario.tasks=3"] if scenario == "cil" else []
    run("mine", f"--scenario={scenario}", "--seed=2", *settings)
    [record] = load_records([tmp_path / "results"])
    stream = Manifest.read(next(tmp_path.rglob("*.parquet"))).table["class_name"].to_pylist()

    dataset = open_dataset(str(colours))
    test = dataset.labels("test")
    pixels = dataset.pixels("test", test.samples).reshape(len(test), -1)
    truth = np.array(test.class_names)[test.classes]
    for evaluation in record.outcome.evaluations:
        seen = list(dict.fromkeys(stream[: evaluation.samples_seen]))  # no other logit counts
        logits = pixels[:, [3 * sum(map(ord, name)) % 256 for name in seen]]
        predicted = np.array(seen)[logits.argmax(1)]
        assert list(evaluation.correct) == [(predicted[truth == n] == n).sum() for n in seen]
        assert list(evaluation.total) == [8] * len(seen)
    assert len(seen) == 6
