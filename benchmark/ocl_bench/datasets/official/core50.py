"""Read CORe50's `s<recording>/o<object>/frame.png` tree with its official split."""

import re
from pathlib import Path

from ocl_bench.datasets.source import Sample
from ocl_bench.datasets.spec import Download, KnownDataset
from ocl_bench.datasets.tree import Tree, images_in
from ocl_bench.errors import UserError

# Neighbouring frames are near-copies, so whole recordings are held out.
_TEST_RECORDINGS = {3, 7, 10}
_CATEGORIES = (
    "plug_adapter", "mobile_phone", "scissor", "light_bulb", "can", "glass", "ball", "marker",
    "cup", "remote_control",
)  # fmt: skip
_CLASSES = tuple(f"{category}{n}" for category in _CATEGORIES for n in range(1, 6))  # o1 to o50
_FOLDERS = re.compile(r"s(\d+)/o([1-9]|[1-4]\d|50)")


def looks_like_core50(files: list[Path]) -> bool:
    frames = [file for file in files if file.suffix == ".png"]
    return bool(frames) and all(re.fullmatch(r"C_\d\d_\d\d_\d{3}", f.stem) for f in frames)


def read_core50(path: Path) -> list[Sample]:
    files = images_in(path) if path.is_dir() else []
    if not files:
        raise UserError(f"{path} holds no images. Expected CORe50's s1/o1/frame.png folders.")
    return list(map(_sample, files))


def _is_layout(root: Path) -> bool:
    return root.is_dir() and any(map(_recording_and_object, Tree.walk(root).folders))


def _recording_and_object(folder: Path) -> re.Match[str] | None:
    return _FOLDERS.fullmatch("/".join(folder.parts[-2:]))


def _sample(file: Path) -> Sample:
    match = _recording_and_object(file.parent)
    if not match:
        raise UserError(f"{file} is not in one of CORe50's s<1-11>/o<1-50> folders.")
    recording = int(match[1])
    return Sample(
        file,
        class_name=_CLASSES[int(match[2]) - 1],
        domain=f"s{recording:02}",
        split="test" if recording in _TEST_RECORDINGS else "train",
    )


CORE50 = KnownDataset(
    title="CORe50",
    credit="Lomonaco and Maltoni, 2017",
    source=[
        Download(
            "http://bias.csr.unibo.it/maltoni/download/core50/core50_128x128.zip",
            "md5:745f3373fed08d69343f1058ee559e13",
        )
    ],
    read=read_core50,
    is_layout=_is_layout,
    image_count=164_866,
    stored_side=128,
    domain_names=tuple(f"s{recording:02}" for recording in range(1, 12)),
    test_domains=tuple(f"s{recording:02}" for recording in sorted(_TEST_RECORDINGS)),
    is_known_by_domains=True,
    class_names=_CLASSES,
)
