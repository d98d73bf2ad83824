"""Pinned downloads, with the Hub's client replaced by a mock."""

import threading
import time

import huggingface_hub
import pytest

from slidewise.core.errors import ModelError
from slidewise.core.storage import downloads

REVISION = "0" * 40


@pytest.fixture
def mock_download(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: None)
    return lambda function: monkeypatch.setattr(huggingface_hub, "hf_hub_download", function)


def test_stalled_download_times_out(mock_download, monkeypatch, capsys):
    released = threading.Event()
    monkeypatch.setattr(downloads, "DOWNLOAD_TIMEOUT_SECONDS", 0.05)
    mock_download(lambda *_, **options: released.wait(30))
    with pytest.raises(ModelError, match=r"owner/model \(no data for 0.05 s\).*or copy it"):
        downloads.download_model("owner/model", REVISION, ["a.json"], "copy it")
    released.set()
    assert "Downloading a.json of owner/model" in capsys.readouterr().err


def test_slow_download_of_the_pinned_revision_continues(mock_download, monkeypatch, tmp_path):
    def mock_slow_download(repository, filename, revision, tqdm_class):
        with tqdm_class(total=30, name="hub") as progress:
            for _ in range(30):
                time.sleep(0.05)
                progress.update(1)
        return str(tmp_path / revision / filename)

    monkeypatch.setattr(downloads, "DOWNLOAD_TIMEOUT_SECONDS", 1)
    mock_download(mock_slow_download)
    assert downloads.download_model("owner/model", REVISION, ["sub/a.json"]) == tmp_path / REVISION
