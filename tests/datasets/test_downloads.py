"""Downloads over a line that breaks."""

import hashlib
import random

import pytest

from ocl_bench.datasets import transfer
from ocl_bench.datasets.download import DownloadError, download_into, retrieve
from ocl_bench.datasets.spec import on_hub

BODY = random.Random(0).randbytes(2_000_000)
THIRD = len(BODY) // 3
BREAKDOWN = [2 * THIRD, *["503"] * len(transfer.PAUSES)]


@pytest.fixture
def download(mock_hub, tmp_path):
    def fetch(body=BODY):
        mock_hub.publish("lab/big", {"data.zip": body})
        file = on_hub("lab/big", "main", "data.zip", hashlib.sha256(body).hexdigest())
        download_into(tmp_path / "files", file)
        assert [f.name for f in (tmp_path / "files").glob("[!.]*")] == ["data.zip"]
        return (tmp_path / "files" / "data.zip").read_bytes()

    return fetch


def test_a_line_that_keeps_breaking_delivers_the_file(mock_hub, download):
    mock_hub.mishaps = [len(BODY) // 6] * 99
    assert download() == BODY
    starts = [start for _, start in mock_hub.sent if start]
    assert len(starts) > len(transfer.PAUSES)
    assert starts == sorted(set(starts))


def test_the_next_command_continues_where_one_gave_up(mock_hub, download, tmp_path):
    mock_hub.mishaps = list(BREAKDOWN)
    with pytest.raises(DownloadError, match="503"):
        download()
    assert download() == BODY
    assert mock_hub.sent[-1][1] > THIRD
    assert len(list((tmp_path / "files").iterdir())) == 1


def test_a_server_without_ranges_sends_it_all_again(mock_hub, download):
    mock_hub.has_ranges, mock_hub.mishaps = False, [2 * THIRD]
    assert download() == BODY


def test_a_server_that_never_gets_further_is_given_up(mock_hub, download, pauses):
    mock_hub.has_ranges, mock_hub.mishaps = False, [THIRD] * 99
    with pytest.raises(DownloadError, match="IncompleteRead"):
        download()
    assert pauses == list(transfer.PAUSES)


def test_parts_of_two_versions_are_not_joined(mock_hub, download):
    mock_hub.mishaps = list(BREAKDOWN)
    with pytest.raises(DownloadError):
        download()
    assert download(BODY[::-1]) == BODY[::-1]


def test_a_damaged_part_costs_one_attempt(mock_hub, download, tmp_path):
    mock_hub.mishaps = list(BREAKDOWN)
    with pytest.raises(DownloadError):
        download()
    [part] = (tmp_path / "files").iterdir()
    part.write_bytes(bytes(THIRD))
    with pytest.raises(DownloadError, match="SHA256 hash"):
        download()
    assert download() == BODY


def test_an_interruption_after_the_last_byte_loses_nothing(mock_hub, tmp_path):
    def interrupt(done, size):
        if done == size:
            raise KeyboardInterrupt

    mock_hub.publish("lab/big", {"data.zip": BODY})
    url, file = f"{mock_hub.url}/datasets/lab/big/resolve/main/data.zip", tmp_path / "data.zip"
    with pytest.raises(KeyboardInterrupt):
        retrieve(url, file, None, interrupt)
    mock_hub.mishaps = [0] * 99
    retrieve(url, file, None, interrupt)
    assert file.read_bytes() == BODY


def test_a_rate_limit_is_waited_out_and_a_dead_link_is_not(mock_hub, download, pauses):
    mock_hub.mishaps = ["404"]
    with pytest.raises(DownloadError, match="404"):
        download()
    assert pauses == []
    mock_hub.mishaps = ["429"] * 6
    assert download() == BODY
    assert sum(pauses) > 300
