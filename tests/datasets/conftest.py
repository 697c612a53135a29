import threading
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from mock_hub import MockHub
from ocl_bench.datasets import transfer
from own_data import load, tree


@pytest.fixture
def clean(tmp_path, empty_home):
    return load(tree(tmp_path / "clean"))


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that downloads would have waited."""
    waited = []
    monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=waited.append))
    return waited


@pytest.fixture
def mock_hub(monkeypatch, pauses, empty_home):
    with MockHub() as hub:
        files = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(empty_home / "token"))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()
