"""With nothing attached, our towers give their source libraries' outputs."""

import json
import shutil

import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from ocl_bench.backbones import from_timm, pocket_clip
from ocl_bench.backbones.registry import find_backbone
from ocl_bench.errors import UserError

PROMPTS = ["a photo of a dog.", "a photo of a very long-haired aquarium_fish.", "x"]

pytestmark = pytest.mark.usefixtures("_no_gradients")


@pytest.fixture
def _no_gradients():
    with torch.no_grad():
        yield


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def scrambled(model):
    """Fresh biases are 0 and fresh gains 1, which would hide a mix-up between them."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def test_vit_b16_from_a_local_file(tmp_path):
    model = scrambled(timm.create_model("vit_base_patch16_224.orig_in21k", num_classes=0))
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    backbone = find_backbone("vit_b16", str(tmp_path / "vit.safetensors")).load()
    inputs = torch.randn(2, 3, 224, 224)
    encoding = backbone.image(inputs)
    assert_same(encoding.features, model(inputs))
    _, inner = model.forward_intermediates(inputs, return_prefix_tokens=True, output_fmt="NLC")
    assert_same(torch.stack(encoding.by_block), torch.stack([prefix[:, 0] for _, prefix in inner]))
    assert sum(parameter.numel() for parameter in model.parameters()) == 85_798_656
    assert backbone.mean == backbone.std == (0.5, 0.5, 0.5)


def test_clip_vit_b16_is_the_quickgelu_model(tmp_path):
    model = scrambled(open_clip.create_model("ViT-B-16-quickgelu"))
    save_file(model.state_dict(), tmp_path / "clip.safetensors")
    backbone = find_backbone("clip_vit_b16", str(tmp_path / "clip.safetensors")).load()
    inputs = torch.randn(2, 3, 224, 224)
    assert_same(backbone.image(inputs).features, model.encode_image(inputs))
    assert_same(backbone.text(PROMPTS), model.encode_text(open_clip.tokenize(PROMPTS)))
    x = torch.linspace(-3, 3, 7)
    for tower in (backbone.image, backbone.text):
        assert_same(tower.blocks[5].mlp.gelu(x), x * torch.sigmoid(1.702 * x))
    assert backbone.logit_scale == pytest.approx(model.logit_scale.exp().item())
    assert backbone.mean == pytest.approx((0.48145466, 0.4578275, 0.40821073))


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"init_values": 0.5, "no_embed_class": True, "reg_tokens": 4},
        {"pre_norm": True, "qk_norm": True, "qkv_bias": False},
        {"global_pool": "avg"},
        {"global_pool": "map", "class_token": False},
    ],
    ids=str,
)
def test_timm_variants_at_their_own_size_and_another(variant):
    options = {"img_size": 64, "depth": 2, "num_classes": 0} | variant
    model = scrambled(timm.create_model("vit_tiny_patch16_224", **options))
    tower = from_timm.adopt("variant", model).image
    for size in (64, 32):
        tower.embedding.resize(size)
        model.set_input_size(size)
        inputs = torch.randn(2, 3, size, size)
        assert_same(tower(inputs).features, model(inputs))


def test_an_architecture_that_we_would_run_wrongly_is_refused():
    options = {"img_size": 32, "depth": 2, "num_classes": 0, "scale_attn_norm": True}
    with pytest.raises(UserError, match="cannot reproduce its outputs"):
        from_timm.adopt("odd", timm.create_model("vit_tiny_patch16_224", **options))


@pytest.mark.real_weights
@pytest.mark.parametrize(
    ("name", "repository", "size"),
    [
        ("dinov2_s", "facebook/dinov2-small", 84),
        ("dinov2_s", "facebook/dinov2-small", 224),
        ("google/vit-base-patch16-224", "google/vit-base-patch16-224", 96),
        ("google/vit-base-patch16-224", "google/vit-base-patch16-224", 224),
    ],
)
def test_real_transformers_checkpoints(name, repository, size):
    backbone = find_backbone(name).load()
    backbone.image.embedding.resize(size)
    inputs = torch.randn(2, 3, size, size)
    options = {"interpolate_pos_encoding": True} if "vit" in name else {}
    expected = transformers.AutoModel.from_pretrained(repository)(inputs, **options)
    assert_same(backbone.image(inputs).features, expected.last_hidden_state[:, 0])
    assert backbone.mean == ((0.5, 0.5, 0.5) if "vit" in name else (0.485, 0.456, 0.406))


@pytest.mark.full  # 600 MB
@pytest.mark.real_weights
def test_openais_clip_by_its_name():
    backbone = find_backbone("clip_vit_b16").load()
    model = open_clip.create_model("ViT-B-16-quickgelu", "openai").eval()
    inputs = torch.randn(2, 3, 224, 224)
    assert_same(backbone.image(inputs).features, model.encode_image(inputs))
    assert_same(backbone.text(PROMPTS), model.encode_text(open_clip.tokenize(PROMPTS)))
    assert backbone.logit_scale == pytest.approx(100, abs=0.01)


@pytest.mark.real_weights
def test_pocket_clip_is_open_clips_text_tower_and_knows_its_words():
    added = pocket_clip.additions()
    added.load_state_dict(load_file(pocket_clip.WEIGHTS_FILE))
    backbone = find_backbone("pocket_clip").load()
    assert_same(backbone.text(PROMPTS), added["text"](open_clip.tokenize(PROMPTS)))
    dog, puppy, truck = backbone.text([f"a photo of a {n}." for n in ("dog", "puppy", "truck")])
    assert torch.cosine_similarity(dog, puppy, 0) > torch.cosine_similarity(dog, truck, 0) + 0.2
    assert backbone.logit_scale == 20
    assert pocket_clip.WEIGHTS_FILE.stat().st_size < 12e6


def test_a_transformers_folder_and_its_file_load_alike(tiny_vit):
    inputs = torch.randn(2, 3, 28, 28)
    expected = transformers.ViTModel.from_pretrained(tiny_vit)(inputs).last_hidden_state[:, 0]
    for path in (tiny_vit, tiny_vit / "model.safetensors"):
        assert_same(find_backbone(str(path)).load().image(inputs).features, expected)


def test_the_fingerprint_follows_weights_and_settings_not_the_place(tiny_vit, tmp_path):
    def fingerprint():
        return find_backbone(str(copy)).load().fingerprint()

    copy = shutil.copytree(tiny_vit, tmp_path / "copy")
    seen = [fingerprint()]
    assert seen == [find_backbone(str(tiny_vit)).load().fingerprint()]
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"num_attention_heads": 4}))
    seen.append(fingerprint())
    tensors = load_file(tiny_vit / "model.safetensors")
    save_file(tensors | {"layernorm.bias": torch.ones(32)}, copy / "model.safetensors")
    assert len({*seen, fingerprint()}) == 3


def test_a_checkpoint_with_a_tensor_missing_is_refused(tiny_vit, tmp_path):
    tensors = load_file(tiny_vit / "model.safetensors")
    del tensors["layernorm.bias"]
    (tmp_path / "alone").mkdir()
    save_file(tensors, tmp_path / "alone" / "part.safetensors")
    for name in (str(tiny_vit), "vit_tiny_patch16_224", "ViT-S-32"):
        with pytest.raises(UserError, match="does not hold weights for"):
            find_backbone(name, str(tmp_path / "alone" / "part.safetensors")).load()


@pytest.mark.parametrize("name", ["dinov2_s", "pocket_clip"])
def test_local_weights_cannot_put_another_model_under_a_known_name(name, tiny_vit, tmp_path):
    with pytest.raises(UserError, match="another architecture"):
        find_backbone(name, str(tiny_vit)).load()
    with pytest.raises(UserError, match=r"need their config\.json"):
        find_backbone(name, shutil.copy(tiny_vit / "model.safetensors", tmp_path)).load()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B-16/openai", "Use --backbone ViT-B-16-quickgelu/openai"),
        ("ViT-B-16-quickgelu/opnai", "Did you mean 'ViT-B-16-quickgelu/openai'"),
        ("resnet18", "not a plain pre-norm transformer"),
        ("RN50/openai", "not a plain pre-norm transformer"),
        ("vit_tiny_patch16_224.nonsense", "Did you mean 'vit_tiny_patch16_224"),
    ],
)
def test_a_wrong_name_is_refused_before_any_download(name, message):
    with pytest.raises(UserError, match=message):
        find_backbone(name).load()
