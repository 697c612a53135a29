"""CIFAR-10: its copy on the Hugging Face Hub, and the official Python archive."""

from pathlib import Path
from typing import Any

from ocl_bench.datasets.official.reading import cifar_samples, unpickle
from ocl_bench.datasets.source import Sample, Split
from ocl_bench.datasets.spec import Download, KnownDataset, on_hub
from ocl_bench.datasets.tree import find

_SHA256_ON_HUB = {
    "train": "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883",
    "test": "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de",
}
OFFICIAL_MD5 = {
    "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
}


def _read(root: Path) -> list[Sample]:
    def load(name: str) -> Any:
        return unpickle(find(root, name), OFFICIAL_MD5[name], CIFAR10.title)

    meta, *batches = OFFICIAL_MD5
    names, samples = load(meta)["label_names"], []
    for name in batches:
        split: Split = "test" if name == "test_batch" else "train"
        batch = load(name)
        samples += cifar_samples(batch["data"], batch["labels"], names, split)
    return samples


CIFAR10 = KnownDataset(
    title="CIFAR-10",
    credit="Krizhevsky, 2009",
    source=[
        on_hub(
            "uoft-cs/cifar10",
            "0b2714987fa478483af9968de7c934580d0bb9a2",
            f"plain_text/{split}-00000-of-00001.parquet",
            sha256,
        )
        for split, sha256 in _SHA256_ON_HUB.items()
    ],
    fallback=[
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
            "md5:c58f30108f718f92721af3b95e74349a",
        )
    ],
    read=_read,
    landmark="batches.meta",
    image_count=60_000,
    test_count=10_000,
    stored_side=32,
)
