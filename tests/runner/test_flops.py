"""A record's training and evaluation FLOPs cover all that a method computes with torch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ocl_bench.backbones.engine import Engine
from ocl_bench.runner.flops import counting_flops

PLUGIN = """
import numpy as np
import torch
from ocl_bench import Method

class OwnNetwork(Method):
    def __init__(self, config, context):
        super().__init__(config, context)
        self.network = torch.nn.Conv2d(3, 6, 16)

    def observe(self, batch):
        self.network(batch.images.pixels.float()).sum().backward()

    def predict(self, images, classes):
        return self.network(images.pixels.float()).flatten(1)[:, : len(classes)]

class InNumpy(Method):
    def observe(self, batch):
        pass

    def predict(self, images, classes):
        pixels = images.pixels.flatten(1).numpy()
        return torch.from_numpy(pixels @ np.ones((768, len(classes))))

class TrainsInNumpy(OwnNetwork):
    def observe(self, batch):
        pixels = batch.images.pixels.flatten(1).numpy()
        self.scatter = pixels.T @ pixels
"""


def counted(work):
    engine = Engine()
    with counting_flops(engine):
        work()
    return engine.all_flops


def by_torch(work):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def cost(experiment, *arguments, **options):
    return experiment(*arguments, **options).unsaved_run(1).outcome.cost


@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3, False)), (4, 2, 5)),
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.Conv2d(8, 4, 1)), (2, 3, 9, 9)),
        (lambda: nn.Sequential(nn.Conv1d(3, 4, 3), nn.ConvTranspose1d(4, 5, 2, 2)), (2, 3, 9)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 24, 0.0, batch_first=True), (3, 5, 16)),
    ],
)
def test_a_forward_and_backward_pass_count_as_torch_counts_them(network, shape):
    network, inputs = network(), torch.randn(shape)

    def step():
        network(inputs).sum().backward()

    assert counted(step) == by_torch(step) > 0


def test_a_grouped_convolution_counts_only_its_groups():
    images, weight = torch.randn(2, 6, 5, 5), torch.randn(6, 1, 3, 3)
    assert counted(lambda: F.conv2d(images, weight, groups=6)) == 2 * (2 * 6 * 3 * 3) * 9


def test_an_operator_that_is_made_of_others_counts_once():
    left, right = torch.randn(40, 7), torch.randn(30, 7)
    mode = "donot_use_mm_for_euclid_dist"
    assert counted(lambda: torch.cdist(left, right, compute_mode=mode)) == 2 * 40 * 30 * 7
    matrix = torch.randn(30, 30)
    assert counted(lambda: torch.linalg.solve(matrix, right)) == 2 * 30**3 // 3 + 2 * 30 * 30 * 7


@pytest.mark.parametrize("bias", [True, False])
def test_a_fused_recurrent_layer_counts_its_matrices_at_every_step(bias):
    lstm, inputs = nn.LSTM(5, 7, 2, bias, bidirectional=True), torch.randn(3, 4, 5)
    forward = 2 * (3 * 4) * 2 * (4 * 7) * ((5 + 7) + (14 + 7))  # two directions, four gates
    assert counted(lambda: lstm(inputs)) == forward
    if torch.backends.mkldnn.is_available():  # unfused, the first inputs get no gradient
        assert counted(lambda: lstm(inputs)[0].sum().backward()) == 3 * forward


@pytest.mark.parametrize(
    ("work", "flops"),
    [
        (torch.cholesky_inverse, 2 * 6**3 // 3),
        (torch.linalg.slogdet, 2 * 6**3 // 3),
        (torch.linalg.eigh, 9 * 6**3),
        (torch.linalg.eigvalsh, 4 * 6**3 // 3),
        (torch.linalg.svd, 14 * 6**3),
        (torch.linalg.svdvals, 4 * 6**3),
        (torch.linalg.eig, 25 * 6**3),
        (lambda m: torch.linalg.lu_solve(m, torch.arange(1, 7).int(), m[:, :2]), 2 * 6 * 6 * 2),
        (lambda m: m.addr_(torch.ones(6), torch.ones(6)), 2 * 6 * 6),
    ],
)
def test_linear_algebra_has_its_textbook_cost(work, flops):
    assert counted(lambda: work(torch.eye(6))) == flops


def test_counting_changes_no_result_and_ends_with_its_block():
    engine, matrix = Engine(), torch.randn(8, 8)
    with counting_flops(engine):
        product = matrix @ matrix
    assert torch.equal(product, matrix @ matrix)
    assert engine.all_flops == 2 * 8**3


def test_a_compiled_graph_counts_when_it_runs_and_not_when_it_is_traced():
    layer, inputs = nn.Linear(5, 7), torch.randn(4, 5)
    compiled = torch.compile(layer, backend="aot_eager")
    first, second = (counted(lambda: compiled(inputs).sum().backward()) for _ in range(2))
    assert first == second == 2 * (2 * 4 * 5 * 7)


def test_a_plugins_own_network_is_counted(experiment, tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    record = experiment(f"{tmp_path}/own.py:OwnNetwork").unsaved_run(1)
    tested, one_pass = sum(sum(e.total) for e in record.outcome.evaluations), 2 * 6 * 768
    spent = record.outcome.cost
    assert (spent.train_flops, spent.eval_flops) == (120 * 2 * one_pass, tested * one_pass)
    assert spent.backbone_flops == 0


def test_the_cost_of_a_method_that_computes_outside_torch_is_unknown(experiment, tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    spent = cost(experiment, f"{tmp_path}/own.py:InNumpy")
    assert (spent.train_flops, spent.eval_flops) == (None, None)
    spent = cost(experiment, f"{tmp_path}/own.py:TrainsInNumpy")
    assert (spent.train_flops, spent.eval_flops > 0) == (None, True)


def test_networks_on_frozen_features_cost_more_than_class_means(experiment):
    ncm, pec = cost(experiment, "ncm"), cost(experiment, "pec")
    assert pec.backbone_flops == ncm.backbone_flops
    assert pec.train_flops > 1.5 * ncm.train_flops


def test_a_frozen_model_costs_nothing_to_train(experiment):
    spent = cost(experiment, "continual_clip")
    assert spent.train_flops == 0
    assert spent.eval_flops == pytest.approx(spent.backbone_flops, rel=0.01)


@pytest.mark.parametrize("method", ["sit_clip", "mvp", "ridge"])
def test_training_flops_do_not_depend_on_evaluation_or_on_the_cache(experiment, empty_home, method):
    seldom, again = cost(experiment, method), cost(experiment, method)
    often = cost(experiment, method, "protocol.eval_period=8")
    assert seldom.train_flops == again.train_flops == often.train_flops
    assert seldom.eval_flops == again.eval_flops < often.eval_flops
    assert seldom.train_flops + seldom.eval_flops > seldom.backbone_flops
