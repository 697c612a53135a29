"""CIFAR-100: its copy on the Hugging Face Hub, and the official Python archive."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ocl_bench.datasets.official.reading import cifar_samples, unpickle
from ocl_bench.datasets.source import SPLITS, Sample
from ocl_bench.datasets.spec import Download, KnownDataset, on_hub

_CLASSES = (
    "apple", "aquarium_fish", "baby", "bear", "beaver", "bed", "bee", "beetle", "bicycle", "bottle",
    "bowl", "boy", "bridge", "bus", "butterfly", "camel", "can", "castle", "caterpillar", "cattle",
    "chair", "chimpanzee", "clock", "cloud", "cockroach", "couch", "crab", "crocodile", "cup",
    "dinosaur", "dolphin", "elephant", "flatfish", "forest", "fox", "girl", "hamster", "house",
    "kangaroo", "keyboard", "lamp", "lawn_mower", "leopard", "lion", "lizard", "lobster", "man",
    "maple_tree", "motorcycle", "mountain", "mouse", "mushroom", "oak_tree", "orange", "orchid",
    "otter", "palm_tree", "pear", "pickup_truck", "pine_tree", "plain", "plate", "poppy",
    "porcupine", "possum", "rabbit", "raccoon", "ray", "road", "rocket", "rose", "sea", "seal",
    "shark", "shrew", "skunk", "skyscraper", "snail", "snake", "spider", "squirrel", "streetcar",
    "sunflower", "sweet_pepper", "table", "tank", "telephone", "television", "tiger", "tractor",
    "train", "trout", "tulip", "turtle", "wardrobe", "whale", "willow_tree", "wolf", "woman",
    "worm",
)  # fmt: skip
_SHA256_ON_HUB = {
    "train": "694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",
    "test": "98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",
}

# It has no `read`, since a copy is recognised under any name.
CIFAR100 = KnownDataset(
    title="CIFAR-100",
    credit="Krizhevsky, 2009",
    source=[
        on_hub(
            "uoft-cs/cifar100",
            "aadb3af77e9048adbea6b47c21a81e47dd092ae5",
            f"cifar100/{split}-00000-of-00001.parquet",
            sha256,
        )
        for split, sha256 in _SHA256_ON_HUB.items()
    ],
    # The author's host is reported to be slow.
    fallback=[
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
            "md5:eb9058c3a382ffc7106e4002c42a8d85",
        )
    ],
    image_count=60_000,
    stored_side=32,
    fingerprint="44efdc493a69c3e46327c4f30530a387886797d7826755bb55ae8dde5023919f",
)
OFFICIAL_MD5 = {
    "meta": "7973b15100ade9c7d40fb424638fde48",
    "train": "16019d7e3df5f24257cddd939b257f8d",
    "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
}


def misspellings(names: Collection[str]) -> dict[str, str]:
    """The Hub's copy, and all that derive from it, spell crab without its last letter."""
    is_that_copy = set(names).difference(_CLASSES) == {"cra"} and "crab" not in names
    return {"cra": "crab"} if is_that_copy else {}


def find_official_folder(path: Path) -> Path | None:
    folders = (path, path / "cifar-100-python")
    return next((f for f in folders if all((f / name).is_file() for name in OFFICIAL_MD5)), None)


def read_cifar100(folder: Path) -> list[Sample]:
    def load(name: str) -> Any:
        return unpickle(folder / name, OFFICIAL_MD5[name], CIFAR100.title)

    names, samples = load("meta")["fine_label_names"], []
    for split in SPLITS:
        batch = load(split)
        samples += cifar_samples(batch["data"], batch["fine_labels"], names, split)
    return samples
