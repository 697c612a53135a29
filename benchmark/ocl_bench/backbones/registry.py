"""Turn the user's name for a backbone into a recipe for loading it."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from ocl_bench.backbones.weights import Weights
from ocl_bench.errors import UserError, suggestion
from ocl_bench.files import user_path

if TYPE_CHECKING:
    from ocl_bench.backbones.backbone import Backbone


@dataclass(frozen=True)
class BackboneSpec:
    name: str  # for records, so never a path
    # A module with `load(model, weights)`, imported on demand: each library takes seconds.
    loader: Literal[
        "from_open_clip", "from_timm", "from_transformers", "google_vit", "pocket_clip", "toy_clip"
    ]
    model: str
    title: str = ""
    weights: Weights = "published"
    note: str = ""  # what a reader of results should know
    shape: tuple[int, int, int] | None = None  # width, depth, patch; where weights bring their own

    @property
    def has_text(self) -> bool:
        return self.loader in ("from_open_clip", "pocket_clip", "toy_clip")

    def load(self) -> "Backbone":
        import torch

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # so that random weights are always the same
            loader = import_module(f"ocl_bench.backbones.{self.loader}")
            backbone: Backbone = loader.load(self.model, self.weights)
        tower = backbone.image
        if self.shape not in (None, (tower.width, tower.depth, tower.embedding.patch_size)):
            raise UserError(
                f"{self.weights} holds another architecture than '{self.name}'. "
                "To run that model, pass its folder as --backbone."
            )
        return backbone


_VIT_S14 = (384, 12, 14)
BACKBONES = {
    spec.name: spec
    for spec in (
        BackboneSpec(
            "clip_vit_b16", "from_open_clip", "ViT-B-16-quickgelu/openai", "OpenAI's CLIP ViT-B/16"
        ),
        BackboneSpec(
            "clip_vit_b32", "from_open_clip", "ViT-B-32-quickgelu/openai", "OpenAI's CLIP ViT-B/32"
        ),
        BackboneSpec(
            "dinov2_s",
            "from_transformers",
            "facebook/dinov2-small",
            "DINOv2 ViT-S/14",
            shape=_VIT_S14,
        ),
        BackboneSpec(
            "pocket_clip",
            "pocket_clip",
            "facebook/dinov2-small",
            "DINOv2 ViT-S/14 with a small text tower; not CLIP",
            note="pocket_clip is a small stand-in, not CLIP. Unlabelled CIFAR-100 and "
            "Fashion-MNIST images went into it, so its scores on them are not purely zero-shot.",
            shape=_VIT_S14,
        ),
        BackboneSpec(
            "toy_clip",
            "toy_clip",
            "toy_clip",
            "A tiny model with random weights, for checking code",
            weights="random",
            note="toy_clip is tiny and random, so its scores say nothing about a method.",
        ),
        BackboneSpec(
            "vit_b16", "google_vit", "vit_base_patch16_224.orig_in21k", "ViT-B/16, ImageNet-21k"
        ),
        BackboneSpec(
            "vit_s16", "from_timm", "vit_small_patch16_224.augreg_in21k", "ViT-S/16, ImageNet-21k"
        ),
    )
}


def find_backbone(name: str, weights: str | None = None) -> BackboneSpec:
    """`weights` is a path, "random", or None for the published ones."""
    spec = BACKBONES.get(name) or _find_unregistered(name)
    if weights is None:
        return spec
    if weights == "random":
        return replace(spec, weights="random")
    path = user_path(weights)
    if not path.exists():
        raise UserError(f"--weights {weights} does not exist.")
    return replace(spec, weights=path)


def _find_unregistered(name: str) -> BackboneSpec:
    path = user_path(name)
    folder = path.parent if path.name == "model.safetensors" else path
    if (folder / "config.json").is_file():
        return BackboneSpec(folder.resolve().name, "from_transformers", str(folder), weights=folder)
    if path.exists() or name.startswith((".", "/", "~")):
        raise UserError(
            f"{name} is not a folder in the transformers format, with a config.json. For other "
            "weights, name their model too, as in --backbone clip_vit_b16 --weights PATH."
        )

    import open_clip
    import timm

    if name.partition("/")[0] in open_clip.list_models():
        return BackboneSpec(name, "from_open_clip", name)
    model = name.removeprefix("timm/")
    if timm.is_model(model):
        return BackboneSpec(model, "from_timm", model)
    if model.count("/") == 1:
        return BackboneSpec(name, "from_transformers", name)
    hint = suggestion(name, BACKBONES) or suggestion(name, timm.list_models("*vit*"))
    raise UserError(
        f"Unknown backbone '{name}'.{hint} Choose from {', '.join(BACKBONES)}, or give a timm ViT, "
        "an open_clip ARCHITECTURE/TAG, or a repository or folder in the transformers format."
    )
