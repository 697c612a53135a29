"""Read a tree of `[split/][domain/]class/image`."""

import os
from collections import Counter
from pathlib import Path

from ocl_bench.datasets.source import SPLIT_NAMES, Sample, Source, assign_splits, split_mentioned
from ocl_bench.errors import UserError

IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp",
}  # fmt: skip
_LAYOUT = "[split/][domain/]class/image"


def list_files(root: Path) -> list[Path]:
    """Every file below `root`, sorted, without the hidden ones that operating systems add."""
    files: list[Path] = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        subfolders[:] = [name for name in subfolders if _is_visible(name)]
        files += [Path(folder, name) for name in names if _is_visible(name)]
    return sorted(files)


def list_images(root: Path) -> list[Path]:
    return [file for file in list_files(root) if file.suffix.lower() in IMAGE_SUFFIXES]


def read_folders(root: Path) -> Source:
    files = list_images(root)
    if not files:
        raise UserError(f"{root} holds no images and no Parquet files. Expected {_LAYOUT}.")
    levels = _folder_levels(root, files)
    splits = _pop_split_level(root, levels) or ["train"] * len(files)
    if len(levels) > 2:
        raise UserError(f"{files[0]} lies too deep. Expected {_LAYOUT} below {root}.")
    domains = levels[0] if len(levels) == 2 else [""] * len(files)
    roles, notes = assign_splits(splits)
    rows = [row for row in zip(files, levels[-1], domains, splits, strict=True) if row[3] in roles]
    samples = (
        Sample(file.read_bytes(), class_name, domain, roles[split], str(file))
        for file, class_name, domain, split in rows
    )
    return Source(samples, len(rows), notes)


def _folder_levels(root: Path, files: list[Path]) -> list[list[str]]:
    """For each level of the tree, the folder name of each file. Wrapper folders are left out."""
    parents = [file.relative_to(root).parent.parts for file in files]
    depth = Counter(map(len, parents)).most_common(1)[0][0]
    if depth == 0:
        raise UserError(f"The images in {root} are not in class folders. Expected {_LAYOUT}.")
    for file, parts in zip(files, parents, strict=True):
        if len(parts) != depth:
            raise UserError(
                f"{file} is {len(parts)} folders deep, and most images are {depth}. "
                f"Expected {_LAYOUT} throughout."
            )
    *outer, classes = (list(level) for level in zip(*parents, strict=True))
    if {name.lower() for name in classes} <= set(SPLIT_NAMES):
        raise UserError(f"The splits in {root} have no class folders. Expected {_LAYOUT}.")
    return [*(level for level in outer if len(set(level)) > 1), classes]


def _pop_split_level(root: Path, levels: list[list[str]]) -> list[str] | None:
    # The last level always holds classes: CIFAR-100 has a class called "train".
    for index, level in enumerate(levels[:-1]):
        splits = {name: split_mentioned(name) for name in sorted(set(level))}
        mentioned = set(splits.values()) - {None}
        if len(mentioned) < 2 and not any(name.lower() in SPLIT_NAMES for name in splits):
            continue  # domains, even if one is called "train station"
        if len(mentioned) < len(splits):
            raise UserError(
                f"In {root}, the folders {', '.join(splits)} are not one for each split. "
                "Name the splits train and test (or val), and move other folders away."
            )
        return [str(splits[name]) for name in levels.pop(index)]
    return None


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise(error: OSError) -> None:
    raise error  # `os.walk` would otherwise skip an unreadable class in silence
