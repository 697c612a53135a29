"""Run an open_clip model's modules in our two towers."""

from functools import cache
from pathlib import Path
from typing import Any

import open_clip
from open_clip.constants import HF_SAFE_WEIGHTS_NAME, HF_WEIGHTS_NAME
from open_clip.tokenizer import SimpleTokenizer
from torch import Tensor, nn

from ocl_bench.backbones.backbone import (
    Backbone,
    Triple,
    probe_image,
    require_same_features,
    unsupported,
)
from ocl_bench.backbones.block import Block
from ocl_bench.backbones.image_tower import ClassToken, ImageTower, PatchEmbedding
from ocl_bench.backbones.text_tower import TextTower
from ocl_bench.backbones.weights import Weights, file_in, loading, on_hub
from ocl_bench.errors import UserError, look_up

_PROBE_PROMPTS = ["a photo of a dog.", "two words"]


def load(name: str, weights: Weights) -> Backbone:
    """`name` is `ARCHITECTURE/TAG`. Without published weights, the tag may be left out."""
    architecture, _, tag = name.partition("/")
    config = open_clip.get_model_config(architecture)
    vision, text = config.get("vision_cfg", {}), config.get("text_cfg", {})
    is_vit = isinstance(vision.get("layers"), int) and "timm_model_name" not in vision
    if not is_vit or any(key.startswith("hf_") for key in text):
        raise unsupported(name)
    tagged = _tag_settings(architecture, tag, config) if tag or weights == "published" else {}
    repository, _, filename = tagged.get("hf_hub", "").rpartition("/")
    published = on_hub(repository, filename or HF_SAFE_WEIGHTS_NAME) if repository else ""
    with loading(name, weights, published):
        if weights == "random":
            model = open_clip.CLIP(**config)
        else:
            file = (
                file_in(weights, (HF_SAFE_WEIGHTS_NAME, HF_WEIGHTS_NAME))
                if isinstance(weights, Path)
                else open_clip.download_pretrained(tagged)
            )
            model = open_clip.create_model(architecture, str(file), require_pretrained=True)
    mean = tagged.get("mean") or open_clip.OPENAI_DATASET_MEAN
    return adopt(name, model, mean, tagged.get("std") or open_clip.OPENAI_DATASET_STD)


def adopt(name: str, model: Any, mean: Triple, std: Triple) -> Backbone:
    model.eval()
    try:
        image, text = _image_tower(model.visual), text_tower(model)
    except AttributeError as error:
        raise unsupported(name) from error
    probe = probe_image(image)
    ids = _tokenizer(model.context_length)(_PROBE_PROMPTS)
    require_same_features(name, lambda: image(probe).features, lambda: model.encode_image(probe))
    require_same_features(name, lambda: text(_PROBE_PROMPTS), lambda: model.encode_text(ids))
    return Backbone(image, mean, std, text, model.logit_scale.exp().item())


def text_tower(model: Any) -> TextTower:
    """`model` is a `CLIP` or a `TextTransformer`; they name these modules alike."""
    return TextTower(
        _tokenizer(model.context_length),
        model.token_embedding,
        model.positional_embedding,
        map(_block, model.transformer.resblocks),
        nn.Sequential(model.ln_final, _linear(model.text_projection)),
    )


@cache  # reading its vocabulary takes longer than building a small model
def _tokenizer(context_length: int) -> SimpleTokenizer:
    return SimpleTokenizer(context_length=context_length)


def _tag_settings(architecture: str, tag: str, config: dict[str, Any]) -> dict[str, Any]:
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    look_up("backbone", f"{architecture}/{tag}", {f"{architecture}/{t}": t for t in tags})
    settings: dict[str, Any] = open_clip.get_pretrained_cfg(architecture, tag)
    # open_clip would only warn, and then run the wrong activation.
    if settings.get("quick_gelu", False) and not config.get("quick_gelu", False):
        raise UserError(
            f"The '{tag}' weights were trained with QuickGELU, which {architecture} lacks. "
            f"Use --backbone {architecture}-quickgelu/{tag}."
        )
    return settings


def _image_tower(visual: Any) -> ImageTower:
    positions = visual.positional_embedding
    embedding = PatchEmbedding(
        projection=visual.conv1,
        leading=visual.class_embedding + positions[:1],
        positions=positions[1:],
        antialias=True,
        norm=visual.ln_pre,
        class_position=positions[0],
    )
    readout = nn.Sequential(ClassToken(), visual.ln_post, _linear(visual.proj))
    blocks = map(_block, visual.transformer.resblocks)
    return ImageTower(embedding, blocks, readout, visual.proj.shape[1])


def _block(block: Any) -> Block:
    return Block(
        heads=block.attn.num_heads,
        norm1=block.ln_1,
        qkv_weight=block.attn.in_proj_weight,
        qkv_bias=block.attn.in_proj_bias,
        out=block.attn.out_proj,
        scale1=block.ls_1,
        norm2=block.ln_2,
        mlp=block.mlp,
        scale2=block.ls_2,
    )


def _linear(projection: Tensor) -> nn.Linear:
    inputs, outputs = projection.shape
    linear = nn.Linear(inputs, outputs, bias=False)
    linear.weight = nn.Parameter(projection.detach().T.contiguous())
    return linear
