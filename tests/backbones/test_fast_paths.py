"""Each shortcut against the plain computation, in value and in gradient."""

import copy

import open_clip
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms.functional import pil_to_tensor

from ocl_bench.backbones import cpu_products, from_open_clip, from_timm
from ocl_bench.backbones.block import Attachment
from ocl_bench.backbones.image_tower import FrozenPass
from ocl_bench.backbones.preprocessing import Preprocessing
from ocl_bench.parts.lora import Lora, merged
from ocl_bench.tracks import load_track
from support import noise

WIDTH = 192


@pytest.fixture
def vit():
    return timm.create_model("vit_tiny_patch16_224", img_size=64, depth=3, num_classes=0).eval()


@pytest.fixture
def tower(vit):
    return from_timm.adopt("vit", vit).image


@pytest.fixture
def inputs():
    return torch.randn(3, 3, 64, 64)


def assert_same_with_gradients(ours, plain, leaves):
    assert_close(ours, plain, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(ours)
    gradients = [torch.autograd.grad(output, leaves, direction) for output in (ours, plain)]
    assert all(gradient.abs().max() > 1e-4 for gradient in gradients[1])
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_prompts_equal_appending_tokens_and_dropping_them(vit, tower, inputs):
    prompts = {0: torch.randn(1, 5, WIDTH), 2: torch.randn(3, 4, WIDTH)}
    leaves = [prompt.requires_grad_() for prompt in prompts.values()]
    tokens = vit._pos_embed(vit.patch_embed(inputs))
    for number, block in enumerate(vit.blocks):
        extra = prompts.get(number, torch.zeros(1, 0, WIDTH)).expand(3, -1, -1)
        tokens = block(torch.cat([tokens, extra], 1))[:, :17]
    ours = tower(inputs, {number: Attachment(prompts=p) for number, p in prompts.items()})
    assert_same_with_gradients(ours.features, vit.norm(tokens)[:, 0], leaves)


def test_a_prefix_joins_keys_and_values_after_the_projection(vit, tower, inputs):
    leaves = [torch.randn(3, 4, WIDTH, requires_grad=True) for _ in range(2)]
    tokens = vit._pos_embed(vit.patch_embed(inputs))
    for block in vit.blocks:
        q, k, v = block.attn.qkv(block.norm1(tokens)).chunk(3, -1)
        k, v = torch.cat([leaves[0], k], 1), torch.cat([leaves[1], v], 1)
        heads = zip(q.chunk(3, -1), k.chunk(3, -1), v.chunk(3, -1), strict=True)
        attended = torch.cat([(q @ k.mT / 8).softmax(-1) @ v for q, k, v in heads], -1)
        tokens = tokens + block.attn.proj(attended)
        tokens = tokens + block.mlp(block.norm2(tokens))
    attached = Attachment(prefix_keys=leaves[0], prefix_values=leaves[1])
    ours = tower(inputs, dict.fromkeys(range(3), attached))
    assert_same_with_gradients(ours.features, vit.norm(tokens)[:, 0], leaves)


class AddUpdate(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update = update

    def forward(self, weight):
        return weight + self.update()


@pytest.mark.parametrize("side", ["image", "text"])
def test_lora_equals_changing_the_weights(tiny_clip, side):
    model = open_clip.create_model(tiny_clip).eval()
    tower = getattr(from_open_clip.adopt("clip", copy.deepcopy(model), (0,) * 3, (1,) * 3), side)
    lora = Lora(tower, rank=4, alpha=1, start="xavier", generator=torch.Generator())
    nn.init.normal_(lora.out_up)
    for n, block in enumerate((model.visual if side == "image" else model).transformer.resblocks):
        qkv = AddUpdate(lambda n=n: 0.25 * lora.qkv_up[n] @ lora.qkv_down[n])
        out = AddUpdate(lambda n=n: 0.25 * lora.out_up[n] @ lora.out_down[n])
        parametrize.register_parametrization(block.attn, "in_proj_weight", qkv)
        parametrize.register_parametrization(block.attn.out_proj, "weight", out)
    images, prompts = torch.randn(2, 3, 28, 28), ["a dog", "a photo of a very big cat."]

    def ours(attachments):
        return (
            tower(images, attachments).features if side == "image" else tower(prompts, attachments)
        )

    plain = (
        model.encode_image(images)
        if side == "image"
        else model.encode_text(open_clip.tokenize(prompts))
    )
    assert_close(ours(merged(lora.attachments(), tower)), plain, atol=1e-5, rtol=1e-4)
    assert_same_with_gradients(ours(lora.attachments()), plain, list(lora.parameters()))


@pytest.mark.parametrize("order", [[1, 0, 2, None], [None, 1, 0], [0, 1, 2]])
def test_a_frozen_pass_gives_the_full_passs_features_in_any_order(tower, inputs, order):
    full, lazy = tower(inputs), FrozenPass(tower, inputs)
    for block in order:
        assert_close(lazy.read(block), full.features if block is None else full.by_block[block])


@pytest.mark.parametrize("trains", [False, True])
def test_counted_flops_match_torchs_counter(tower, inputs, trains):
    prompts = torch.randn(3, 4, WIDTH, requires_grad=trains)
    tower.engine.flops = 0
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        features = tower(inputs, {1: Attachment(prompts=prompts)}).features
        if trains:
            features.sum().backward()
    assert tower.engine.flops == pytest.approx(counter.get_total_flops(), rel=0.01 if trains else 0)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [16, 84])
def test_batched_resizing_equals_pillows(interpolation, size):
    image = Image.fromarray(noise(0, (32, 24), spread=60))
    prepare = Preprocessing(
        size, interpolation, (0.4, 0.5, 0.6), (0.1, 0.2, 0.3), torch.device("cpu")
    )
    resized = pil_to_tensor(image.resize((size, size), Image.Resampling[interpolation.upper()]))
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.1, 0.2, 0.3]]).view(2, 3, 1, 1)
    ours = prepare(pil_to_tensor(image)[None])[0]
    # Pillow rounds to whole grey levels after each axis.
    assert_close(255 * (ours * std + mean), resized.float(), atol=1.2, rtol=0)


@pytest.mark.parametrize("shape", [(32, 32), (28, 32), (224, 224)])
def test_the_paper_track_tests_on_pillows_very_pixels_and_augments_unrounded_ones(shape):
    image = Image.fromarray(noise(0, shape, spread=60))
    interpolation = load_track("paper").protocol["interpolation"]
    prepare, unrounded = (
        Preprocessing(224, each, (0, 0, 0), (1 / 255,) * 3, torch.device("cpu"))
        for each in (interpolation, "bilinear")
    )
    pixels = pil_to_tensor(image)[None]
    resized = pil_to_tensor(image.resize((224, 224), Image.Resampling.BILINEAR))
    assert_close(prepare(pixels)[0], resized.float(), atol=1e-3, rtol=0)
    assert torch.equal(prepare.resize(pixels), unrounded.resize(pixels))


@pytest.mark.skipif(not cpu_products._HAS_FAST_CONVOLUTIONS, reason="this CPU does not use them")
def test_large_products_as_convolutions_equal_the_librarys_block():
    vit = timm.create_model("vit_small_patch16_224", depth=1, num_classes=0).eval()
    tower, block = from_timm.adopt("vit", vit).image, vit.blocks[0].requires_grad_()
    tokens = torch.randn(6, 197, 384, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        ours = tower.step(0, tokens, Attachment(), final=False)
    products = counter.get_flop_counts()["Global"]
    assert products[torch.ops.aten.convolution] == 2 * 6 * 197 * 12 * 384**2  # all four layers
    leaves = [tokens, block.attn.qkv.weight, block.mlp.fc2.weight, block.mlp.fc1.bias]
    assert_same_with_gradients(ours, block(tokens), leaves)


@pytest.mark.skipif(not cpu_products._HAS_FAST_CONVOLUTIONS, reason="this CPU does not use them")
def test_a_single_threads_products_reach_onednn():
    threads, tokens = torch.get_num_threads(), torch.randn(32, 37, 384)
    torch.set_num_threads(1)
    with torch.profiler.profile() as profile, cpu_products.fast_products(tokens):
        torch.nn.functional.linear(tokens, torch.randn(384, 384))
    torch.set_num_threads(threads)
    assert "aten::mkldnn_convolution" in {event.key for event in profile.key_averages()}


@pytest.mark.parametrize(("weight", "bias"), [((384,), ()), ((384, 384), (1, 384))])
def test_a_linear_function_that_no_convolution_matches_is_left_alone(weight, bias):
    arguments = torch.randn(1024, 384), torch.randn(weight), torch.randn(bias) if bias else None
    with cpu_products.fast_products(arguments[0]):
        ours = torch.nn.functional.linear(*arguments)
    assert torch.equal(ours, torch.nn.functional.linear(*arguments))
