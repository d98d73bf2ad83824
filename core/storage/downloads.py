"""The cache directory, and pinned downloads from the Hugging Face Hub."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from time import monotonic
from typing import Any

from ..errors import ModelError, import_extra
from .urls import mask_passwords

DOWNLOAD_TIMEOUT_SECONDS = 45  # without receiving a byte


def get_cache_directory() -> Path:
    """The user's cache directory for Slidewise. It may not exist yet."""
    from platformdirs import user_cache_path

    return user_cache_path("slidewise", appauthor=False)


def download_model(
    repository: str, revision: str, filenames: Sequence[str], remedy: str = ""
) -> Path:
    """The directory that holds `filenames` of a Hub model at the commit `revision`.

    Cached files need no network. A download shows progress on standard error, and raises
    ModelError after `DOWNLOAD_TIMEOUT_SECONDS` without data. `remedy` ends that error's message.
    """
    hub = import_extra("huggingface_hub", "deep")
    for filename in filenames:
        path = hub.try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(path, str):
            continue
        try:
            path = _download_file(hub.hf_hub_download, repository, revision, filename)
        except Exception as error:  # the Hub's errors, its HTTP client's and the disk's
            cause = mask_passwords(str(error).partition("\n")[0][:200]) or type(error).__name__
            raise ModelError(
                f"could not download {filename} of {repository} ({cause}); "
                f"check the connection to huggingface.co{remedy and ', or '}{remedy}"
            ) from error
    return Path(path).parents[filename.count("/")]


def _download_file(
    download: Callable[..., str], repository: str, revision: str, filename: str
) -> str:
    """Download on a daemon thread: the Hub's own timeouts and retries add up to minutes."""
    from tqdm import tqdm

    last_activity = monotonic()

    class ProgressBar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"disable": None, "leave": False})

        def update(self, byte_count: float = 1) -> None:
            nonlocal last_activity
            last_activity = monotonic()
            super().update(byte_count)

    future: Future[str] = Future()

    def run_download() -> None:
        try:
            future.set_result(
                download(repository, filename, revision=revision, tqdm_class=ProgressBar)
            )
        except Exception as error:
            future.set_exception(error)

    tqdm.write(f"Downloading {filename} of {repository}", file=sys.stderr)
    Thread(target=run_download, daemon=True).start()
    while not future.done():
        remaining = last_activity + DOWNLOAD_TIMEOUT_SECONDS - monotonic()
        if remaining <= 0:
            raise TimeoutError(f"no data for {DOWNLOAD_TIMEOUT_SECONDS:g} s")
        wait([future], remaining)
    return future.result()
