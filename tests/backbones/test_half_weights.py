"""Frozen matrices that are cast once give, bit for bit, what autocast gives at each pass."""

import copy
from contextlib import nullcontext

import pytest
import timm
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from ocl_bench.backbones import from_timm
from ocl_bench.backbones.block import Attachment
from support import trainable

INPUTS = torch.randn(3, 3, 32, 32)


@pytest.fixture
def tower():
    shape = {"img_size": 32, "embed_dim": 24, "depth": 2, "num_classes": 0}
    vit = timm.create_model("vit_tiny_patch16_224", **shape)
    for parameter in vit.parameters():
        nn.init.normal_(parameter, std=0.3)
    tower = from_timm.adopt("vit", vit).image
    tower.engine.dtype = torch.bfloat16
    return tower


@pytest.fixture
def plainly(monkeypatch):
    def call(work, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr("ocl_bench.backbones.engine.using_half_weights", lambda *_: nullcontext())
            return work(*arguments)

    return call


def features(tower):
    return tower(INPUTS).features


class MatrixCasts(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func is torch.ops.aten._to_copy.default and args[0].ndim < 3
        return func(*args, **kwargs or {})


def test_only_the_first_pass_casts_weights(tower, plainly, monkeypatch):
    # Emulated bf16 would widen the factors of each product, and those casts would be counted.
    monkeypatch.setattr("ocl_bench.backbones.cpu_bf16.has_bf16_instructions", lambda: True)

    def casts():
        with MatrixCasts() as counted:
            features(tower)
        return counted.count

    assert [casts(), casts()] == [16, 0]
    assert plainly(casts) >= 16


def test_features_and_gradients_are_the_same(tower, plainly):
    prompts = torch.randn(1, 2, tower.width, requires_grad=True)

    def step():
        output = tower(INPUTS, {0: Attachment(prompts=prompts)}).features
        return output, *torch.autograd.grad(output.square().sum(), prompts)

    assert all(map(torch.equal, step(), plainly(step)))


def trained_and_frozen_again(block):
    block.requires_grad_()
    block.out.weight.grad = torch.ones_like(block.out.weight)
    torch.optim.Adam([block.out.weight], 0.5, fused=True).step()
    block.requires_grad_(False)


CHANGES = {
    "in place": lambda block: block.qkv_weight.mul_(2),
    "through data": lambda block: block.mlp.fc1.weight.data.mul_(2),
    "through a view": lambda block: block.out.weight.data[0].fill_(3),
    "through NumPy": lambda block: block.out.weight.numpy().fill(0),
    "other data": lambda block: setattr(block.out.weight, "data", torch.randn(24, 24)),
    "NumPy's data": lambda b: setattr(
        b.out.weight, "data", torch.from_numpy(torch.eye(24).numpy())
    ),
    "transposed": lambda block: setattr(block.out.weight, "data", block.out.weight.data.T),
    "another layer": lambda block: setattr(block, "out", nn.Linear(24, 24).requires_grad_(False)),
    "loaded": lambda b: b.load_state_dict({k: 2 * v for k, v in b.state_dict().items()}),
    "converted": lambda block: block.to(torch.float8_e5m2).float(),
    "trained": trained_and_frozen_again,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_cast_anew(tower, plainly, change):
    before = features(tower)
    CHANGES[change](tower.blocks[0])
    assert torch.equal(features(tower), plainly(features, tower))
    assert not torch.equal(features(tower), before)


def test_a_weight_that_two_blocks_share_is_cast_anew_for_both(tower, plainly):
    first, second = tower.blocks
    second.out.weight.data = first.out.weight.data
    features(tower)
    first.out.weight.data.neg_()
    assert torch.equal(features(tower), plainly(features, tower))


def test_a_teacher_and_its_unfrozen_student_keep_their_own_weights(tower, plainly):
    before, teacher = features(tower), copy.deepcopy(tower)
    features(tower.requires_grad_()).square().sum().backward()
    torch.optim.SGD(tower.parameters(), 0.1).step()
    assert tower.blocks[0].qkv_weight.grad.dtype == torch.float32
    assert torch.equal(features(teacher), before)
    for old, new in zip(teacher.parameters(), tower.parameters(), strict=True):
        old.data.lerp_(new.data, 0.5)
    assert torch.equal(features(teacher), plainly(features, teacher))
    assert not torch.equal(features(teacher), before)


def test_hooks_and_failed_passes_leave_the_fp32_weights_in_view(tower):
    seen, before = [], list(tower.parameters())
    with pytest.raises(RuntimeError):
        tower(INPUTS, {0: Attachment(prompts=torch.zeros(1, 2, 5))})
    tower.blocks[0].mlp.fc1.register_forward_hook(lambda layer, *_: seen.append(layer.weight.dtype))
    features(tower)
    assert seen == [torch.float32]
    assert all(now is then for now, then in zip(tower.parameters(), before, strict=True))


def test_a_pass_in_inference_mode_leaves_weights_that_can_train(tower):
    with torch.inference_mode():
        features(tower)
    inputs = INPUTS.clone().requires_grad_()
    assert torch.autograd.grad(tower(inputs).features.square().sum(), inputs)[0].any()


def test_a_resumed_method_learns_as_with_plain_autocast(rig, plainly):
    def start():
        return rig("lwf_clip", "protocol.precision=bf16").warm_up(steps=1)

    resumed = rig("lwf_clip", "protocol.precision=bf16")
    resumed.method.load_state(start().method.save_state())
    expected = plainly(lambda: trainable(start().warm_up(steps=1).method))
    torch.testing.assert_close(trainable(resumed.warm_up(steps=1).method), expected, atol=0, rtol=0)
