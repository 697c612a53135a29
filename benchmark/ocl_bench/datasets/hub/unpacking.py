"""Unpack a repository's archives, which are the parts of one tree."""

import shutil
from pathlib import Path, PurePosixPath

from ocl_bench.datasets.archives import is_archive, unpack
from ocl_bench.datasets.hub.layout import without_split_folders
from ocl_bench.datasets.source import split_mentioned
from ocl_bench.datasets.tree import Tree
from ocl_bench.errors import UserError


def unpacked(snapshot: Path, work: Path) -> Path:
    """`snapshot` if nothing in it is packed. Otherwise a copy in `work`, unpacked."""
    files = Tree.walk(snapshot).files
    if not any(is_archive(file.name) for file in files):
        return snapshot
    root = work / "snapshot"
    for file in files:
        path = PurePosixPath(file.relative_to(snapshot).as_posix())
        contents = _members(file, path, work / "archive") if is_archive(file.name) else {file: path}
        for source, place in contents.items():
            if (target := root / place).exists():
                raise UserError(
                    f"{file} holds {place}, as another file does. Unpack the files in {snapshot} "
                    "yourself, and give their folder."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            # The snapshot stays whole for another attempt, and an archive may hold links.
            shutil.copyfile(source, target)
    shutil.rmtree(work / "archive")
    return root


def _members(archive: Path, path: PurePosixPath, scratch: Path) -> dict[Path, PurePosixPath]:
    """Each with its place in the tree. Only `train.zip` and the like name a folder of it."""
    shutil.rmtree(scratch, ignore_errors=True)
    unpack(archive, scratch)
    members = Tree.walk(scratch).files
    places = [PurePosixPath(member.relative_to(scratch).as_posix()) for member in members]
    folder, is_in_split = path.parent, any(map(split_mentioned, path.parent.parts))
    if is_in_split or split_mentioned(path.name):
        places = without_split_folders(places)
        folder /= "" if is_in_split else str(split_mentioned(path.name))
    return {member: folder / place for member, place in zip(members, places, strict=True)}
