"""A live camera, read on a thread that keeps only the newest frame and reconnects indefinitely."""

import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Condition, Event, Thread
from typing import TYPE_CHECKING, Any, Self, cast

from slidewise.core.errors import InputError, import_extra
from slidewise.core.storage.urls import encode_credentials, mask_passwords, mask_url
from slidewise.core.threads import resolve_thread_count

from .decoding import MAX_FRAME_PIXELS, decode_frames
from .frames import Frame

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
_NETWORK_OPTIONS = {
    # Without "file", so that a camera's playlist cannot name local files.
    "protocol_whitelist": ",".join((*_SCHEMES, "tcp", "tls", "rtp", "crypto")),
    "rtsp_transport": "tcp",  # UDP loses packets under load, which corrupts frames
    "allowed_media_types": "video",
    "fpsprobesize": "0",  # estimating the frame rate would delay the first frame
    "max_pixels": str(MAX_FRAME_PIXELS),
}
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 5  # the delay doubles from one to the other
_POLL_SECONDS = 0.1  # how soon the consumer sees a stop request
_SINGLE_THREAD_PIXELS = 1920 * 1088  # each further decoder thread adds one frame of latency


@dataclass(frozen=True)
class CameraUpdate:
    """A frame, or a change between online and offline."""

    number: int  # of frames received before this update, over all connections
    time: float  # of arrival, in seconds since the camera was opened
    timestamp: float  # of arrival, in seconds since the Unix epoch
    frame: Frame | None = None
    is_online: bool = True
    cause: str = ""  # why the camera is offline; it holds no password


class Camera:
    """`with Camera(source) as camera: for update in camera: ...`

    `source` is an RTSP, HTTP or RTMP URL, or a webcam's number or device. The camera is offline
    after `timeout` seconds without a frame. Frames that the consumer is too slow for are dropped.
    """

    def __init__(self, source: str, timeout: float = 10) -> None:
        self._av = import_extra("av", "video")
        self.name = mask_url(source)
        self._open_arguments = _get_open_arguments(source)
        self._timeout = timeout
        self._updates: deque[CameraUpdate] = deque(maxlen=64)
        self._changed, self._closed = Condition(), Event()
        self._is_stop_requested = False
        self._is_online: bool | None = None
        self._frame_count = 0
        self._start_time = self._last_frame_time = time.perf_counter()
        self._failure: Exception | None = None
        self._thread = Thread(target=self._read_until_closed, name="slidewise-camera", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._thread.join(0.5)  # a read that is blocked in FFmpeg ends at its own timeout

    def __iter__(self) -> Iterator[CameraUpdate]:
        while not self._is_stop_requested:
            with self._changed:
                self._changed.wait_for(lambda: self._updates, _POLL_SECONDS)
                update = self._updates.popleft() if self._updates else None
            if update:
                yield update
            elif self._failure:
                raise self._failure

    def request_stop(self) -> None:
        """End the iteration. It takes no lock, so a signal handler may call it."""
        self._is_stop_requested = True

    def create_update(self, **fields: Any) -> CameraUpdate:
        """An update for the present moment."""
        elapsed = time.perf_counter() - self._start_time
        return CameraUpdate(self._frame_count, elapsed, time.time(), **fields)

    def _read_until_closed(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        while not self._closed.is_set():
            try:
                self._read_connection()
                cause = "the stream ended"
            except TimeoutError, self._av.ExitError:
                cause = f"no frame for {self._timeout:g} s"
            except (self._av.FFmpegError, OSError) as error:
                cause = str(error.strerror)  # not `str(error)`, which holds the URL
            except InputError as error:
                cause = str(error)
            except Exception as error:
                self._failure = error
                return
            delay = _FIRST_RETRY_SECONDS if self._is_online else min(2 * delay, _LAST_RETRY_SECONDS)
            self._set_online(False, mask_passwords(cause))
            self._closed.wait(delay)

    def _read_connection(self) -> None:
        with self._open_stream() as (container, stream):
            # A playlist or a file arrives faster than it plays.
            needs_pacing = container.format.name == "hls" or bool(container.duration)
            is_large = stream.cctx.width * stream.cctx.height > _SINGLE_THREAD_PIXELS
            threads = resolve_thread_count(4 if is_large else 1)
            connection_time = self._last_frame_time = time.perf_counter()
            for frame in decode_frames(
                cast("InputContainer", _Demuxer(self, container)), stream, 1, threads
            ):
                if needs_pacing:
                    self._closed.wait(connection_time + frame.time - time.perf_counter())
                self._publish_frame(frame)

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        with self._av.open(**self._open_arguments, timeout=self._timeout) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InputError("the stream has no video")
            for other in container.streams:
                if other is not stream:  # or its packets would keep resetting the read timeout
                    other.discard = self._av.stream.Discard.all
            yield container, stream

    def _publish_frame(self, frame: Frame) -> None:
        self._last_frame_time = time.perf_counter()
        self._set_online(True)
        update = self.create_update()
        # Arrival times, because cameras' own clocks jump and Motion JPEG has none.
        frame = replace(frame, number=update.number, time=update.time)
        self._frame_count += 1
        with self._changed:
            if self._updates and self._updates[-1].frame:
                self._updates.pop()
            self._updates.append(replace(update, frame=frame))
            self._changed.notify()

    def _set_online(self, is_online: bool, cause: str = "") -> None:
        if is_online != self._is_online:
            self._is_online = is_online
            with self._changed:
                self._updates.append(self.create_update(is_online=is_online, cause=cause))
                self._changed.notify()


@dataclass(frozen=True)
class _Demuxer:
    """A container whose packets end when the camera is closed, or when none decodes in time."""

    camera: Camera
    container: InputContainer

    def demux(self, stream: VideoStream) -> Iterator[Packet[Any]]:
        for packet in self.container.demux(stream):
            if self.camera._closed.is_set():
                return
            if time.perf_counter() - self.camera._last_frame_time > self.camera._timeout:
                raise TimeoutError
            yield packet


def _get_open_arguments(source: str) -> dict[str, Any]:
    scheme, separator, remainder = source.partition("://")
    if separator and scheme.lower() in _SCHEMES:
        url = encode_credentials(f"{scheme.lower()}://{remainder}")
        return {"file": url, "options": _NETWORK_OPTIONS}
    if sys.platform == "win32" and source.startswith("video="):
        return {"file": source, "format": "dshow"}
    if sys.platform == "darwin" and source.isdecimal():
        return {"file": source, "format": "avfoundation", "options": {"framerate": "30"}}
    if sys.platform == "linux" and re.fullmatch(r"\d+|/dev/.+", source):
        return {"file": f"/dev/video{source}" if source.isdecimal() else source, "format": "v4l2"}
    # A URL that lacks its scheme may still hold a password.
    name = mask_url(source) if separator else mask_url(f"://{source}").removeprefix("://")
    raise InputError(
        f"{name} is not a camera; give an rtsp:// or http:// URL or a webcam's number, "
        "or use `detector track` for a file"
    )
