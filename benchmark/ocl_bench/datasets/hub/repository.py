"""List a repository on the Hub at one commit, and download its files."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple, Self

from huggingface_hub import HfApi, errors, get_token, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ocl_bench.datasets.download import DownloadError, progress_bar, retrieve
from ocl_bench.datasets.hub.reference import Reference
from ocl_bench.datasets.transfer import status_of
from ocl_bench.errors import UserError, briefly

_THREADS = 8
_TIMEOUT_SECONDS = 30
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class File(NamedTuple):
    path: PurePosixPath
    size: int
    checksum: str | None  # the Hub states one for large files


@dataclass(frozen=True)
class Repository:
    reference: Reference  # as the user gave it
    commit: str
    card: Mapping[str, Any]  # the YAML at the top of its README
    files: list[File]

    @classmethod
    def look_up(cls, reference: Reference) -> Self:
        api, name = HfApi(), reference.repository
        try:
            info = api.dataset_info(name, revision=reference.revision, timeout=_TIMEOUT_SECONDS)
            # The list in `info` may be cut short.
            tree = api.list_repo_tree(name, repo_type="dataset", revision=info.sha, recursive=True)
            files = sorted(_file(entry) for entry in tree if isinstance(entry, RepoFile))
        except Exception as error:  # its HTTP library differs between its versions
            raise UserError(_explained(error, reference)) from error
        card = info.card_data.to_dict() if info.card_data else {}
        return cls(reference, str(info.sha), card, [f for f in files if _is_visible(f.path)])

    @property
    def pinned(self) -> Reference:
        return replace(self.reference, revision=self.commit)

    def download(self, targets: Mapping[Path, File]) -> None:
        headers, has_stopped = build_hf_headers(), threading.Event()

        def download_one(target: Path, file: File) -> None:
            reported = 0

            def watch(done: int, _: int | None) -> None:
                nonlocal reported
                if has_stopped.is_set():
                    raise InterruptedError
                bar.advance(task, done - reported)
                reported = done

            name = self.reference.repository
            url = hf_hub_url(name, str(file.path), repo_type="dataset", revision=self.commit)
            retrieve(url, target, file.checksum, watch, headers)
            if (size := target.stat().st_size) != file.size:
                target.unlink()
                raise DownloadError(f"{url} has {size:,} bytes, not {file.size:,}")
            watch(file.size, None)

        with progress_bar() as bar:
            task = bar.add_task("Downloading", total=sum(f.size for f in targets.values()))
            pool = ThreadPoolExecutor(_THREADS)
            try:
                for job in as_completed([pool.submit(download_one, *t) for t in targets.items()]):
                    job.result()
            except DownloadError as error:
                raise UserError(self._explained(error)) from error
            finally:
                has_stopped.set()
                pool.shutdown(cancel_futures=True)

    def _explained(self, error: DownloadError) -> str:
        # Anyone may list a gated repository, so the refusal comes with its first file.
        if status_of(error.__cause__) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return _gated(self.reference)
        return f"{self.reference} has not been imported: {error}. Try again, and it will resume."


def _file(entry: RepoFile) -> File:
    checksum = f"sha256:{entry.lfs.sha256}" if entry.lfs else None
    return File(PurePosixPath(entry.path), entry.size, checksum)


def _is_visible(path: PurePosixPath) -> bool:
    """That also leaves out any path that could lead out of the folder it is downloaded to."""
    either = PureWindowsPath(path)  # which splits at either kind of slash
    return not (either.anchor or any(part.startswith((".", "__MACOSX")) for part in either.parts))


def _gated(reference: Reference) -> str:
    return (
        f"The Hub refuses the files of {reference}, which is gated. Accept its terms at "
        f"{HfApi().endpoint}/datasets/{reference.repository}, and {_LOG_IN}."
    )


def _explained(error: Exception, reference: Reference) -> str:
    name = reference.repository
    if isinstance(error, errors.GatedRepoError):
        return _gated(reference)
    if isinstance(error, errors.RevisionNotFoundError):
        return f"The dataset {name} has no branch, tag or commit '{reference.revision}'."
    # Without a token, the Hub does not tell a missing repository from a private one.
    is_unauthorised = status_of(error) == HTTPStatus.UNAUTHORIZED
    if is_unauthorised and get_token():
        return f"The Hub does not accept your token. Remove it, or {_LOG_IN}."
    if is_unauthorised or isinstance(
        error, errors.RepositoryNotFoundError | errors.HFValidationError
    ):
        return f"The Hub has no dataset {name}. Check the spelling. If it is private, {_LOG_IN}."
    if isinstance(error, errors.OfflineModeIsEnabled):
        cause = "HF_HUB_OFFLINE is set"
    else:
        cause = f"asking the Hub for it failed: {briefly(error)}"
    return (
        f"{reference} has not been imported, and {cause}. Once `ocl-bench data fetch {reference}` "
        "has run with a network, it needs none."
    )
