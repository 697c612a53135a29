"""Download a dataset's files, each checked against its checksum."""

import errno
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from rich import progress

from ocl_bench.datasets.spec import Download, HubDownload
from ocl_bench.errors import UserError, briefly
from ocl_bench.files import hash_of, partial_of
from ocl_bench.messages import console, say


class DownloadError(Exception):
    """The message is a clause that names the address and the cause."""


def address(download: Download) -> str:
    if not isinstance(download, HubDownload):
        return download.url
    from huggingface_hub import constants

    return f"{constants.ENDPOINT}/{download.url}"


def download_into(folder: Path, download: Download) -> None:
    url = address(download)
    say(f"Downloading {url}")
    checksum = download.checksum or _checksum_on_hub(url)
    with progress_bar() as bar:
        task = bar.add_task("Downloading", total=None)
        retrieve(
            url,
            folder / download.file_name,
            checksum,
            watch=lambda done, size: bar.update(task, completed=done, total=size),
        )


def retrieve(
    url: str,
    file: Path,
    checksum: str | None,
    watch: Callable[[int, int | None], None],
    headers: Mapping[str, str] | None = None,
) -> None:
    """A file that is whole is not fetched again, and one that was cut off is continued."""
    import pooch  # slow to import, and seldom needed

    from ocl_bench.datasets.transfer import transfer

    # Named after what it will be, so that parts of two versions are never joined.
    partial = partial_of(file.with_name(hash_of([file.name, checksum])[:16]))

    def resume(url: str, whole: str, _: object) -> None:
        transfer(url, partial, headers or {}, watch)
        partial.replace(whole)

    pooch.get_logger().setLevel("WARNING")
    is_http = url.lower().startswith(("http:", "https:"))  # pooch also takes ftp: and doi:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(
            url, checksum, file.name, file.parent, downloader=resume if is_http else None
        )
    except Exception as error:  # the HTTP and FTP libraries' errors share no narrower class
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise UserError("The disk is full. Set OCL_BENCH_HOME to a larger one.") from error
        raise _failure(url, error) from error


def progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def _checksum_on_hub(url: str) -> str:
    from huggingface_hub import get_hf_file_metadata

    try:
        etag = get_hf_file_metadata(url, token=False).etag or ""
    except Exception as error:  # its HTTP library differs between its versions
        raise _failure(url, error) from error
    if not re.fullmatch("[0-9a-f]{64}", etag):
        raise _failure(url, ValueError("the server gives no SHA-256 for it"))
    return f"sha256:{etag}"


def _failure(url: str, cause: Exception) -> DownloadError:
    return DownloadError(f"downloading {url} failed: {briefly(cause)}")
