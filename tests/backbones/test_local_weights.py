"""--weights, given what users have: a copy of a Hub repository, or a file in another format."""

import json
import zipfile

import open_clip
import pytest
import timm
import torch
from safetensors.torch import save_file

from ocl_bench.backbones.registry import find_backbone
from ocl_bench.errors import UserError


@pytest.mark.parametrize(
    ("library", "filename"),
    [
        ("open_clip", "open_clip_model.safetensors"),
        ("open_clip", "open_clip_pytorch_model.bin"),
        ("timm", "model.safetensors"),
        ("timm", "pytorch_model.bin"),
    ],
)
def test_a_copy_of_a_repository_loads_like_its_file(library, filename, tiny_clip, tmp_path):
    name = tiny_clip if library == "open_clip" else "test_vit"
    torch.manual_seed(1)  # "random" weights are those of seed 0
    model = (open_clip if library == "open_clip" else timm).create_model(name)
    write = save_file if filename.endswith(".safetensors") else torch.save
    write(model.state_dict(), tmp_path / filename)
    of_folder, of_file, random = (
        find_backbone(name, str(weights)).load().fingerprint()
        for weights in (tmp_path, tmp_path / filename, "random")
    )
    assert of_folder == of_file != random


@pytest.mark.filterwarnings("error:.*TorchScript archive")
@pytest.mark.parametrize("kind", ["TorchScript", "pickled model"])
def test_a_file_with_code_is_refused_with_the_file_to_get(kind, tiny_clip, tmp_path, monkeypatch):
    file = tmp_path / "ViT-B-16.pt"
    torch.save(torch.nn.Linear(1, 1), file)
    if kind == "TorchScript":
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("ViT-B-16/constants.pkl", "")  # by which torch knows such a file
    create = open_clip.create_model
    monkeypatch.setattr(open_clip, "create_model", lambda _, *a, **k: create(tiny_clip, *a, **k))
    with pytest.raises(UserError, match="not a plain file of tensors") as caught:
        find_backbone("clip_vit_b16", str(file)).load()
    assert str(caught.value).endswith(
        "Use open_clip_model.safetensors from "
        "https://huggingface.co/timm/vit_base_patch16_clip_224.openai."
    )
    assert "weights_only" not in str(caught.value)


def test_a_folder_without_weights_names_the_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"has no model\.safetensors(.|\n)*co/timm/test_vit\."):
        find_backbone("test_vit", str(tmp_path)).load()


def test_a_timm_folder_as_the_backbone_asks_for_the_models_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vit_small_patch16_224"}))
    with pytest.raises(UserError, match="--backbone NAME --weights PATH"):
        find_backbone(str(tmp_path)).load()
