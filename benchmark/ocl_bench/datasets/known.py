"""The datasets that ocl-bench knows by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ocl_bench.datasets.core50 import read_core50
from ocl_bench.datasets.readers import read_any
from ocl_bench.datasets.source import Source
from ocl_bench.datasets.store import StoreHeader


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "md5:..." or "sha256:..."


@dataclass(frozen=True)
class KnownDataset:
    title: str
    credit: str
    image_count: int
    stored_side: int  # of the official images, once in the store
    origin: Download | Path | None  # a Path is a file in this package; None is a manual download
    read: Callable[[Path], Source] = read_any
    fingerprint: str | None = None
    domain_names: tuple[str, ...] = ()  # where they are distinctive

    def matches(self, header: StoreHeader) -> bool:
        """Whether a store holds this dataset, or a version of it."""
        return header.fingerprint == self.fingerprint or header.domain_names == self.domain_names

    def departure(self, header: StoreHeader) -> str | None:
        """A sentence on how a stored copy differs from the official data, if it visibly does."""
        count = header.train_count + header.test_count
        if count != self.image_count:
            difference = f"it has {count:,} images, not {self.image_count:,}"
        elif (header.height, header.width) != (self.stored_side, self.stored_side):
            difference = f"its images are {header.width} × {header.height} pixels"
        elif self.fingerprint not in (None, header.fingerprint):
            difference = "its pixels, class names or split differ"
        else:
            return None
        return f"This is not the official {self.title}: {difference}."


KNOWN_DATASETS = {
    "cifar100": KnownDataset(
        title="CIFAR-100",
        credit="Krizhevsky, 2009",
        image_count=60_000,
        stored_side=32,
        origin=Download(
            "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
            "md5:eb9058c3a382ffc7106e4002c42a8d85",
        ),
        fingerprint="44efdc493a69c3e46327c4f30530a387886797d7826755bb55ae8dde5023919f",
    ),
    "core50": KnownDataset(
        title="CORe50",
        credit="Lomonaco and Maltoni, 2017",
        image_count=164_866,
        stored_side=128,
        origin=Download(
            "http://bias.csr.unibo.it/maltoni/download/core50/core50_128x128.zip",
            "md5:745f3373fed08d69343f1058ee559e13",
        ),
        read=read_core50,
        domain_names=tuple(f"s{recording:02}" for recording in range(1, 12)),
    ),
    "fashion_styles": KnownDataset(
        title="Fashion styles",
        credit="restyled from Fashion-MNIST; Xiao, Rasul and Vollgraf, 2017",
        image_count=1_200,
        stored_side=28,
        origin=Path(__file__).with_name("fashion_styles.parquet"),
        fingerprint="ac9a3ba87b4a86189b144b7e6b83a55946f032ecb3bdc070f9798f7b96769b67",
    ),
    "pacs": KnownDataset(
        title="PACS",
        credit="Li, Yang, Song and Hospedales, 2017",
        image_count=9_991,
        stored_side=224,
        origin=None,
        domain_names=("art_painting", "cartoon", "photo", "sketch"),
    ),
}
