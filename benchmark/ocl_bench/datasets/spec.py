"""How a dataset is declared, by us or by a plugin."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from ocl_bench.datasets.source import Sample
from ocl_bench.datasets.store import StoreHeader
from ocl_bench.errors import UserError

Reader = Callable[[Path], Iterable[Sample]]


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "sha256:..." or "md5:..."

    @property
    def file_name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.url).path)).name or "download"


@dataclass(frozen=True)
class HubDownload(Download):
    """`url` is a path on the Hugging Face Hub. Without a checksum of ours, the Hub's is used."""

    checksum: str = ""


def on_hub(repository: str, commit: str, file: str, sha256: str = "") -> HubDownload:
    return HubDownload(
        f"datasets/{repository}/resolve/{commit}/{file}", sha256 and f"sha256:{sha256}"
    )


@dataclass(frozen=True, kw_only=True)
class DatasetSpec:
    """`read` gets a folder with the source's files, unpacked. The default is `data add`'s."""

    title: str
    credit: str = ""
    source: Sequence[Download] | Path = ()  # with no download, the user must run `data add`
    read: Reader | None = None

    @property
    def downloads(self) -> Sequence[Download]:
        return () if isinstance(self.source, Path) else self.source


@dataclass(frozen=True, kw_only=True)
class KnownDataset(DatasetSpec):
    """A built-in dataset, with what is known of its official data."""

    # A path that only the layout of `read` has. Without it, a copy is read as a user's own data.
    landmark: str | None = None
    has_split: bool = True  # if not, a copy that someone has split is read as their own data too
    inner_archive: str | None = None
    parts: tuple[str, ...] = ()  # other datasets, of which this is the union
    needs: tuple[str, str] | None = None  # an optional module, and the extra that installs it

    image_count: int | None = None
    test_count: int | None = None  # of an official split
    stored_side: int = 224  # of the official images, once in the store
    fingerprint: str | None = None
    domain_names: tuple[str, ...] = ()  # where they are distinctive

    def require_extra(self) -> None:
        if self.needs and find_spec(self.needs[0]) is None:
            raise UserError(
                f"Reading {self.title} needs the package {self.needs[0]}. "
                f"Install it, or ocl-bench with its '{self.needs[1]}' extra."
            )

    def require_room(self, free_bytes: int) -> None:
        """Before hours of downloading. The importer holds every image on disk twice."""
        needed = 2 * (self.image_count or 0) * 3 * self.stored_side**2
        if needed > free_bytes:
            raise UserError(
                f"Importing {self.title} needs {needed / 1e9:.1f} GB besides its download, and the "
                f"disk has {free_bytes / 1e9:.1f} GB free. Set OCL_BENCH_HOME to a larger one."
            )

    def matches(self, header: StoreHeader) -> bool:
        """Whether a store holds this dataset, or a version of it."""
        return header.fingerprint == self.fingerprint or header.domain_names == self.domain_names

    def departure(self, header: StoreHeader) -> str | None:
        """A sentence on how a stored copy differs from the official data, if it visibly does."""
        count = header.train_count + header.test_count
        if self.image_count not in (None, count):
            difference = f"it has {count:,} images, not {self.image_count:,}"
        elif self.test_count not in (None, header.test_count):
            difference = f"it has {header.test_count:,} test images, not {self.test_count:,}"
        elif (header.height, header.width) != (self.stored_side, self.stored_side):
            difference = f"its images are {header.width} × {header.height} pixels"
        elif self.fingerprint not in (None, header.fingerprint):
            difference = "its pixels, class names or split differ"
        else:
            return None
        return f"This is not the official {self.title}: {difference}."
