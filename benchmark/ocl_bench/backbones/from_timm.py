"""Run a timm ViT's modules in our image tower."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_checkpoint
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from ocl_bench.backbones.backbone import Backbone, probe_image, require_same_features, unsupported
from ocl_bench.backbones.block import Block
from ocl_bench.backbones.image_tower import ClassToken, ImageTower, MeanOfPatches, PatchEmbedding
from ocl_bench.backbones.weights import Weights, file_in, loading, on_hub
from ocl_bench.errors import look_up

_FILES = ("model.safetensors", "pytorch_model.bin")


def load(name: str, weights: Weights) -> Backbone:
    architecture, _, tag = name.partition(".")
    with torch.device("meta"):  # to refuse before any download
        if type(timm.create_model(architecture)) is not VisionTransformer:
            raise unsupported(name)
    if tag:
        look_up("backbone", name, dict.fromkeys(timm.list_pretrained(f"{architecture}.*")))
    source = timm.get_pretrained_cfg(name)
    published = ""
    if source and source.hf_hub_id:
        published = on_hub(source.hf_hub_id, source.hf_hub_filename or _FILES[0])
    with loading(name, weights, published):
        # Asked for a model without a head, timm would leave any missing tensor random, in silence.
        model: Any = timm.create_model(name, pretrained=weights == "published")
        model.reset_classifier(0)
        if isinstance(weights, Path):
            file = file_in(weights, _FILES)
            load_checkpoint(model, str(file), strict=True, filter_fn=_without_head)
    return adopt(name, model)


def _without_head(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    state = checkpoint_filter_fn(state, model)
    return {key: tensor for key, tensor in state.items() if not key.startswith("head.")}


def adopt(name: str, model: Any) -> Backbone:
    model.eval()
    try:
        blocks = [_block(block) for block in model.blocks]
        readout = nn.Sequential(model.norm, _pooling(model), model.fc_norm)
        tower = ImageTower(_embedding(model), blocks, readout, model.num_features)
    except (AttributeError, KeyError, TypeError) as error:
        raise unsupported(name) from error
    probe = probe_image(tower)
    require_same_features(name, lambda: tower(probe).features, lambda: model(probe))
    return Backbone(tower, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def _embedding(model: Any) -> PatchEmbedding:
    positions = model.pos_embed[0]
    tokens = [token[0] for token in (model.cls_token, model.reg_token) if token is not None]
    leading = torch.cat(tokens) if tokens else positions[:0]
    class_position = positions[0] if tokens and not model.no_embed_class else None
    if not model.no_embed_class:
        leading, positions = leading + positions[: len(leading)], positions[len(leading) :]
    return PatchEmbedding(
        projection=model.patch_embed.proj,
        leading=leading,
        positions=positions,
        antialias=True,
        norm=model.norm_pre,
        class_position=class_position,
    )


def _pooling(model: Any) -> nn.Module:
    poolings: dict[str, nn.Module] = {
        "token": ClassToken(),
        "avg": MeanOfPatches(model.num_prefix_tokens),
        "map": model.attn_pool,
    }
    return poolings[model.global_pool]


def _block(block: Any) -> Block:
    attention = block.attn
    return Block(
        heads=attention.num_heads,
        norm1=block.norm1,
        qkv_weight=attention.qkv.weight,
        qkv_bias=attention.qkv.bias,
        query_norm=attention.q_norm,
        key_norm=attention.k_norm,
        out=attention.proj,
        scale1=block.ls1,
        norm2=block.norm2,
        mlp=block.mlp,
        scale2=block.ls2,
    )
