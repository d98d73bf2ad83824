"""Images of a camera's events, within a disk limit: the oldest are deleted first."""

import io
import re
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from PIL import Image

from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.manifest import Manifest, hash_file, hash_text
from slidewise.core.storage.output import StrPath

_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[a-z_]+\.jpg")
_COMPACTION_INTERVAL = 500  # deletions between rewrites of the manifest


class Snapshots:
    """Earlier runs' snapshots count toward `max_bytes`. No other file is counted or deleted."""

    def __init__(self, outputs: Outputs, path: StrPath, max_bytes: int) -> None:
        # No stems: the directory is locked, and no earlier snapshot counts as stale.
        self._directory = outputs.claim_directory(path, r"(.+)", stems=())
        self._manifest = Manifest(self._directory.path)
        self._max_bytes = max_bytes
        self._files: deque[tuple[str, int, str]] = deque()  # name, size and digest; oldest first
        self._deletion_count = 0
        for name, records in sorted(self._manifest.read_records().items()):
            if _NAME.fullmatch(name):
                with suppress(FileNotFoundError):
                    size = (self._directory.path / name).stat().st_size
                    self._files.append((name, size, records[-1].digest))
        self._total_bytes = sum(size for _, size, _ in self._files)

    def save_image(self, image: Image.Image, timestamp: float, event_type: str) -> Path | None:
        """Returns the file's path, or None if the image alone exceeds the limit."""
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        content = buffer.getvalue()
        time = datetime.fromtimestamp(timestamp, UTC)
        name = f"{time:%Y%m%dT%H%M%S}.{time.microsecond // 1000:03}Z-{event_type}.jpg"
        if len(content) > self._max_bytes or (self._directory.path / name).exists():
            return None
        while self._total_bytes + len(content) > self._max_bytes:
            self._delete_oldest_snapshot()
        with self._directory.open(name, "wb") as file:
            file.write(content)
        self._files.append((name, len(content), hash_text(content)))
        self._total_bytes += len(content)
        return self._directory.path / name

    def _delete_oldest_snapshot(self) -> None:
        name, size, digest = self._files.popleft()
        self._total_bytes -= size
        with suppress(FileNotFoundError):
            if hash_file(self._directory.path / name) == digest:  # a modified one is the user's
                (self._directory.path / name).unlink()
        self._deletion_count += 1
        if self._deletion_count % _COMPACTION_INTERVAL == 0:
            self._manifest.compact(())
