"""Objects, scenes and land use, without domains."""

import re
from dataclasses import replace
from pathlib import Path

from PIL import Image

from ocl_bench.datasets.images import derived, open_rgb
from ocl_bench.datasets.official.reading import class_folders, lines, pairs, undoubled
from ocl_bench.datasets.source import SPLITS, Sample
from ocl_bench.datasets.spec import Download, KnownDataset, on_hub
from ocl_bench.datasets.tree import find, images_in


def _read_tiny_imagenet(root: Path) -> list[Sample]:
    """`val` is the test split, since `test` has no labels. It may have been sorted into folders."""
    base = find(root, "wnids.txt").parent
    synonyms = pairs(base / "words.txt")
    names = {wnid: synonyms[wnid].partition(",")[0] for wnid in lines(base / "wnids.txt")}
    annotations = pairs(find(base, "val_annotations.txt"))
    return [
        Sample(file, name, split="train")
        for wnid, name in names.items()
        for file in images_in(undoubled(base / "train") / wnid)
    ] + [
        Sample(file, names[annotations[file.name].split()[0]], split="test")
        for file in images_in(base / "val")
    ]


TINY_IMAGENET = KnownDataset(
    title="TinyImageNet",
    credit="Le and Yang, 2015",
    source=[
        Download(
            "https://cs231n.stanford.edu/tiny-imagenet-200.zip",
            "sha256:6198c8ae015e2b3e007c7841da39ec069199b9aa3bfa943a462022fe5e43c821",
        )
    ],
    read=_read_tiny_imagenet,
    landmark="wnids.txt",
    image_count=110_000,
    test_count=10_000,
    stored_side=64,
)


def _centre(file: Path) -> Image.Image:
    """The middle 224 pixels, once the short side is 256."""
    image = open_rgb(file)
    side = min(image.size) * 224 / 256
    left, top = ((length - side) / 2 for length in image.size)
    return image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side))


def _read_imagenet_r(root: Path) -> list[Sample]:
    base = find(root, "n01443537").parent
    readme = find(base, "README.txt").read_text(encoding="utf-8")
    names = dict(re.findall(r"^(n\d{8}) (\S+)", readme, re.MULTILINE))
    return [
        Sample(derived(file, "centre", _centre), names[file.parent.name], origin=str(file))
        for file in images_in(base)
    ]


IMAGENET_R = KnownDataset(
    title="ImageNet-R",
    credit="Hendrycks et al., 2021",
    source=[
        Download(
            "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
            "sha256:18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
        )
    ],
    read=_read_imagenet_r,
    landmark="n01443537",
    has_split=False,
    image_count=30_000,
)


def _read_caltech101(root: Path) -> list[Sample]:
    """`Faces_easy` holds crops of the photographs in `Faces`."""
    samples = class_folders(find(root, "accordion").parent)
    return [s for s in samples if s.class_name not in ("BACKGROUND_Google", "Faces_easy")]


CALTECH101 = KnownDataset(
    title="Caltech101",
    credit="Fei-Fei, Fergus and Perona, 2004",
    source=[
        Download(
            "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
            "md5:3138e1922a9193bfa496528edbbc45d0",
        )
    ],
    inner_archive="101_ObjectCategories.tar.gz",
    read=_read_caltech101,
    landmark="accordion/image_0001.jpg",
    has_split=False,
    image_count=8_242,
)

# As CoOp words them.
_LAND_USES = {
    "AnnualCrop": "annual crop land",
    "Forest": "forest",
    "HerbaceousVegetation": "herbaceous vegetation land",
    "Highway": "highway or road",
    "Industrial": "industrial buildings",
    "Pasture": "pasture land",
    "PermanentCrop": "permanent crop land",
    "Residential": "residential buildings",
    "River": "river",
    "SeaLake": "sea or lake",
}


def _read_eurosat(root: Path) -> list[Sample]:
    samples = class_folders(find(root, "AnnualCrop").parent)
    return [replace(sample, class_name=_LAND_USES[sample.class_name]) for sample in samples]


EUROSAT = KnownDataset(
    title="EuroSAT",
    credit="Helber, Bischke, Dengel and Borth, 2019",
    source=[
        replace(
            on_hub("torchgeo/eurosat", "c877bcd43f099cd0196738f714544e355477f3fd", "EuroSAT.zip"),
            checksum="md5:c8fa014336c82ac7804f0398fcb19387",
        )
    ],
    read=_read_eurosat,
    landmark="AnnualCrop/AnnualCrop_1.jpg",
    has_split=False,
    image_count=27_000,
    stored_side=64,
)


def _read_sun397(root: Path) -> list[Sample]:
    """The first of the ten partitions. `/c/church/outdoor/x.jpg` is a "church outdoor"."""
    base = find(root, "a/abbey").parents[1]
    return [
        Sample(base / path[1:], " ".join(path.split("/")[2:-1]).replace("_", " "), split=split)
        for split, listing in zip(SPLITS, ("Training_01.txt", "Testing_01.txt"), strict=True)
        for path in lines(find(root, listing))
    ]


SUN397 = KnownDataset(
    title="SUN397",
    credit="Xiao, Hays, Ehinger, Oliva and Torralba, 2010",
    # The official link is dead.
    source=[
        on_hub(
            "tanganke/sun397",
            "9c4afd6174afa3974f209a0ef099dbbe244dfd27",
            f"data/{split}-{shard:05}-of-00018.parquet",
        )
        for split in SPLITS
        for shard in range(18)
    ],
    read=_read_sun397,
    landmark="a/abbey",
    image_count=39_700,
    test_count=19_850,
)
