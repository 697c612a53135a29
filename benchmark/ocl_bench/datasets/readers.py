"""Pick the reader for a folder, an archive or a Parquet file."""

import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocl_bench.datasets.cifar100 import find_official_folder, read_cifar100
from ocl_bench.datasets.core50 import looks_like_core50, read_core50
from ocl_bench.datasets.folders import list_files, read_folders
from ocl_bench.datasets.parquet import read_parquet
from ocl_bench.datasets.source import Source
from ocl_bench.errors import UserError, briefly
from ocl_bench.files import home


def read_any(path: Path) -> Source:
    if path.is_file():
        return read_parquet(path.parent, [path])
    if official := find_official_folder(path):
        return read_cifar100(official)
    files = list_files(path)
    if shards := [file for file in files if _is_parquet(file)]:
        return read_parquet(path, shards)
    return read_core50(path) if looks_like_core50(files) else read_folders(path)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield `path`, or for an archive a temporary folder with its contents."""
    if path.is_dir() or _is_parquet(path):
        yield path
        return
    home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home(), prefix="unpacking-") as folder:
        try:
            if tarfile.is_tarfile(path):
                shutil.unpack_archive(path, folder, "tar", filter="data")
            else:
                shutil.unpack_archive(path, folder, "zip")
        except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise UserError(
                f"{path} is not a folder, a Parquet file, or a whole zip or tar archive: "
                f"{briefly(error)}."
            ) from error
        yield Path(folder)


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() == ".parquet"
