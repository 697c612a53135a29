"""Copy a URL to a file over HTTP, from where an earlier attempt stopped."""

import io
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path

import requests
import smart_open.http
import urllib3

# Told the bytes on disk and the file's size, if the server states it. It may raise to stop.
Watcher = Callable[[int, int | None], None]

# Seconds before each further attempt. One that gets further than any before starts the count anew.
PAUSES = (0, 1, 3)
RATE_LIMIT_PAUSES = (10, 50, 60, 60, 60, 90)  # the Hub counts requests over five minutes
_TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 1 << 16


def transfer(url: str, file: Path, headers: Mapping[str, str], watch: Watcher) -> None:
    """Complete `file`, which may hold the first bytes already."""
    file.touch()
    furthest, failures = file.stat().st_size, 0
    while True:
        try:
            return _append_rest(url, file, headers, watch)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if (size := file.stat().st_size) > furthest:
                furthest, failures = size, 0
            if failures >= len(pauses := _pauses_after(error)):
                raise
            time.sleep(pauses[failures])
            failures += 1


def status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _pauses_after(error: Exception) -> tuple[int, ...]:
    status = status_of(error)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return RATE_LIMIT_PAUSES
    return PAUSES if status is None or status >= HTTPStatus.INTERNAL_SERVER_ERROR else ()


def _append_rest(url: str, file: Path, headers: Mapping[str, str], watch: Watcher) -> None:
    def remote_file() -> smart_open.http.SeekableBufferedInputBase:
        return smart_open.http.SeekableBufferedInputBase(
            url, headers=dict(headers), timeout=_TIMEOUT_SECONDS, session=_session()
        )

    # A server without byte ranges refuses to seek, and then the file starts again.
    for start in (file.stat().st_size, 0):
        with suppress(io.UnsupportedOperation), remote_file() as remote, file.open("ab") as local:
            local.truncate(remote.seek(start))
            size = remote.content_length if remote.content_length >= 0 else None
            while block := remote.read(_BLOCK_BYTES):
                local.write(block)
                watch(remote.tell(), size)
            return


@cache
def _session() -> requests.Session:
    """It keeps connections open, for a dataset of many small files."""
    return requests.Session()
