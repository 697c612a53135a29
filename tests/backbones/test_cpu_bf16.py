"""Emulated bf16 rounds as torch's own does, and spares a backbone torch's slow kernels."""

from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from ocl_bench.backbones import cpu_bf16, from_timm
from ocl_bench.backbones.network import Network


@pytest.fixture(autouse=True)
def _no_instructions(monkeypatch):
    monkeypatch.setattr(cpu_bf16, "has_bf16_instructions", lambda: False)


def with_gradients(function, factors, dtype):
    with torch.autocast("cpu"), cpu_bf16.emulated_bf16(factors[0], dtype):
        output = function(*factors)
    direction = torch.linspace(-1, 1, output.numel()).sin().view(output.shape)
    return output, *torch.autograd.grad(output, factors, direction)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.linear, [(2, 9, 64), (48, 64)]),
        (F.linear, [(1024, 384), (384, 384)]),  # large enough to run as a convolution
        (F.linear, [(1024, 384), (384,)]),
        (lambda inputs, weight: F.linear(inputs, weight.half()), [(9, 64), (48, 64)]),
        (partial(checkpoint, F.linear, use_reentrant=False), [(9, 64), (48, 64)]),
        (lambda left, right: left @ right, [(2, 9, 64), (2, 64, 48)]),
        (lambda image, weight: F.conv2d(image, weight=weight), [(1, 32, 8, 8), (16, 32, 1, 1)]),
    ],
)
def test_a_product_and_its_gradients_round_as_torchs_do(function, shapes):
    factors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    emulated = with_gradients(function, factors, torch.bfloat16)
    own = with_gradients(function, factors, torch.float32)  # autocast alone
    for ours, theirs in zip(emulated, own, strict=True):
        assert ours.dtype == theirs.dtype
        # Only the order of the sums differs. With factors that are not rounded, half would.
        assert (ours == theirs).float().mean() > 0.98


def test_attention_keeps_its_mask():
    factors = [torch.randn(2, 3, 7, 16, requires_grad=True) for _ in range(3)]
    visible = torch.ones(7, 7, dtype=torch.bool).tril()

    def attend(*arguments):
        return F.scaled_dot_product_attention(*arguments, attn_mask=visible)

    emulated = with_gradients(attend, factors, torch.bfloat16)
    assert_close(emulated, with_gradients(attend, factors, torch.float32), atol=0.04, rtol=0.02)


def test_what_autocast_leaves_alone_is_not_rounded():
    left, right = torch.randn(5, 8), torch.randn(3, 8)
    with torch.autocast("cpu"), cpu_bf16.emulated_bf16(left, torch.bfloat16):
        double = F.linear(left.double(), right.double())
        with torch.autocast("cpu", enabled=False):
            single = F.linear(left, right)
        with torch.autocast("cpu", torch.float16):
            assert F.linear(left, right).dtype == torch.float16
        written = torch.zeros(5, 3)
        torch.matmul(left, right.T, out=written)
    assert torch.equal(written, left @ right.T)
    assert torch.equal(double, F.linear(left.double(), right.double()))
    assert torch.equal(single, F.linear(left, right))


class ProductTypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(word in operator.__name__ for word in ("mm.", "convolution", "attention")):
            self.seen.add(args[0].dtype)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
@pytest.mark.parametrize("has_instructions", [False, True])
def test_a_backbone_multiplies_in_bf16_only_if_the_cpu_can(monkeypatch, name, has_instructions):
    monkeypatch.setattr(cpu_bf16, "has_bf16_instructions", lambda: has_instructions)
    model = timm.create_model(name, num_classes=0).eval()
    if name == "test_vit":
        encoder = from_timm.adopt(name, model).image
    else:
        encoder = Network(name, model, model.num_features)
    encoder.requires_grad_().engine.dtype = torch.bfloat16
    with ProductTypes() as products:
        encoder(torch.randn(2, 3, 160, 160)).features.sum().backward()
    assert (torch.bfloat16 in products.seen) == has_instructions
    assert products.seen
