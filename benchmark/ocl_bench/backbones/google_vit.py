"""Google's copy of the ImageNet-21k ViT-B/16, run in timm's architecture.

The copy is in the transformers format, whose config gives LayerNorm an epsilon of 1e-12. The model
was trained with 1e-6, which is also what timm uses, and through timm the papers. So only the
tensors are taken, and the fingerprint is that of the same weights in timm's format.
"""

import json
import re
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from ocl_bench.backbones import from_timm
from ocl_bench.backbones.backbone import Backbone
from ocl_bench.backbones.weights import Weights, loading, on_hub
from ocl_bench.errors import UserError

REPOSITORY = "google/vit-base-patch16-224-in21k"
_FILE = "model.safetensors"

# What a folder could say differently without changing the shape of any tensor.
_SETTINGS: dict[str, dict[str, Any]] = {
    "config.json": {"model_type": "vit", "num_attention_heads": 12, "hidden_act": "gelu"},
    "preprocessor_config.json": {
        "do_normalize": True,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.5, 0.5, 0.5],
    },
}
_RENAMES = {
    r"^vit\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^layernorm\.": "norm.",
    r"^encoder\.layer\.": "blocks.",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
}
# The pooler is the pre-logits layer of the pretraining head, which timm drops too.
_UNUSED = ("classifier.", "pooler.")


def load(name: str, weights: Weights) -> Backbone:
    """`name` is timm's. A local folder is in the transformers format, and a file in timm's."""
    if weights == "random" or (isinstance(weights, Path) and not weights.is_dir()):
        return from_timm.load(name, weights)
    with loading(REPOSITORY, weights, on_hub(REPOSITORY, f"a folder with config.json and {_FILE}")):
        if isinstance(weights, Path):
            _require_same_settings(weights)
            file = weights / _FILE
        else:
            file = Path(hf_hub_download(REPOSITORY, _FILE))
        model = timm.create_model(name, num_classes=0)
        model.load_state_dict(_in_timms_format(load_file(file)), strict=True)
    return from_timm.adopt(name, model)


def _require_same_settings(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise UserError(
            f"{folder} has no config.json, so it is not in the transformers format. "
            "For weights in timm's format, pass the file itself as --weights."
        )
    for filename, expected in _SETTINGS.items():
        file = folder / filename
        given = json.loads(file.read_bytes()) if file.is_file() else {}
        for key, value in expected.items():
            if given.get(key, value) != value:
                raise UserError(
                    f"{file} sets {key} to {given[key]}, where {REPOSITORY} has {value}. "
                    "To run that model, pass its folder as --backbone."
                )


def _in_timms_format(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    state = {}
    for key, tensor in tensors.items():
        for pattern, replacement in _RENAMES.items():
            key = re.sub(pattern, replacement, key)
        if not key.startswith(_UNUSED):
            state[key] = tensor
    for key in [key for key in state if ".query." in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return state
