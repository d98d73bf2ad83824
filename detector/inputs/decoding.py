"""From an open video stream to frames as a player shows them: timed, deinterlaced and upright."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from typing import TYPE_CHECKING, cast

from .frames import Frame, convert_frame

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer
    from av.filter import Graph

MAX_FRAME_PIXELS = 40_000_000  # of a video frame; 8K has 35 million

_MAX_DECODER_THREADS = 8
# FFmpeg's thresholds for a timestamp discontinuity, in seconds.
_MAX_BACKWARD_STEP, _MAX_FORWARD_STEP = 0.1, 10
_MIN_STEP = 0.001
_TICK = Fraction(1, 90_000)  # the filter needs a time base, but its timestamps are not used
# The EXIF orientation that transposes or not, then flips x or not, then flips y or not.
_ORIENTATIONS = (1, 4, 2, 3, 5, 8, 6, 7)


@dataclass
class DecodeStatistics:
    """What `decode_frames` has read so far, from which a caller can tell a truncated file."""

    frame_count: int = 0
    corrupt_packet_count: int = 0  # after the first frame; a stream may start between keyframes
    start: float | None = None  # the earliest packet's timestamp, in seconds
    end: float = 0  # the latest packet's timestamp plus its duration


def decode_frames(
    container: InputContainer,
    stream: VideoStream,
    stride: int = 1,
    threads: int = 1,
    statistics: DecodeStatistics | None = None,
) -> Iterator[Frame]:
    """Every `stride`th frame of a file or a camera. Packets that fail to decode are skipped."""
    stream.cctx.thread_type = "AUTO"
    stream.cctx.thread_count = min(threads, _MAX_DECODER_THREADS)
    stream.cctx.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    decoded = _decode_packets(container, stream, statistics or DecodeStatistics())
    frames = _deinterlace_frames(_describe_frames(decoded, stream))
    return (frame for frame in frames if frame.number % stride == 0)


def get_frame_interval(stream: VideoStream) -> float:
    """The nominal seconds between frames."""
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


class _Timeline:
    """Converts timestamps to times that start at 0 and keep rising across clock jumps."""

    def __init__(self, *, allows_discontinuities: bool) -> None:
        # In other containers a long gap is real: a recorder that was paused, or a time-lapse.
        self._max_step = _MAX_FORWARD_STEP if allows_discontinuities else float("inf")
        self._offset: float | None = None
        self._previous, self._expected = -_MIN_STEP, 0.0

    def advance(self, timestamp: float | None, duration: float) -> float:
        time = self._expected
        if timestamp is not None:
            if self._offset is None or not (
                self._previous - _MAX_BACKWARD_STEP
                < timestamp + self._offset
                < self._expected + self._max_step
            ):
                self._offset = self._expected - timestamp
            time = max(timestamp + self._offset, min(self._previous + _MIN_STEP, self._expected))
        self._previous, self._expected = time, time + duration
        return time


def _decode_packets(
    container: InputContainer, stream: VideoStream, statistics: DecodeStatistics
) -> Iterator[VideoFrame]:
    from av import FFmpegError

    tick = float(stream.time_base or 0)
    for packet in container.demux(stream):
        if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
            time = ticks * tick
            statistics.start = time if statistics.start is None else min(statistics.start, time)
            statistics.end = max(statistics.end, time + (packet.duration or 0) * tick)
        try:
            frames = packet.decode()
        except FFmpegError:
            statistics.corrupt_packet_count += statistics.frame_count > 0
            continue
        statistics.frame_count += len(frames)
        yield from frames


def _describe_frames(frames: Iterable[VideoFrame], stream: VideoStream) -> Iterator[Frame]:
    from av.format import Flags

    container_format = stream.container.format
    timeline = _Timeline(
        allows_discontinuities=bool(container_format.flags & Flags.ts_discont.value)
    )
    interval, tick = get_frame_interval(stream), float(stream.time_base or 0)
    aspect = min(max(float(stream.sample_aspect_ratio or 1), 1 / 3), 3)
    # AVI stores no presentation times, and FFmpeg's guesses come out in decoding order.
    is_avi = container_format.name == "avi"
    orientation, rotation, colour_format = 1, None, None
    for number, decoded in enumerate(frames):
        if colour_format != (colour_format := (decoded.format.name, decoded.colorspace)):
            convert_frame(decoded, 16, 16)  # fail once here, not in each frame's worker
        if rotation != (rotation := decoded.rotation):
            orientation = _read_orientation(decoded) or orientation
        ticks = decoded.dts if is_avi else decoded.pts
        timestamp = ticks * tick if ticks is not None and tick else None
        time = timeline.advance(timestamp, (decoded.duration or 0) * tick or interval)
        yield Frame(number, time, interval, decoded, orientation, aspect)


def _read_orientation(decoded: VideoFrame) -> int | None:
    """The EXIF orientation nearest to the frame's display matrix, which may also mirror it."""
    if (matrix := decoded.side_data.get("DISPLAYMATRIX")) is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # x' = ax + cy, y' = bx + dy
    transposes = abs(b) > abs(a)
    flips_x, flips_y = (c < 0, b < 0) if transposes else (a < 0, d < 0)
    return _ORIENTATIONS[4 * transposes + 2 * flips_x + flips_y]


def _deinterlace_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Filter each run of interlaced frames with bwdif, which returns them one frame late."""
    from av.filter import Graph

    def get_layout(frame: Frame) -> tuple[int, int, str] | None:
        decoded = cast("VideoFrame", frame._decoded)
        layout = decoded.width, decoded.height, decoded.format.name
        return layout if decoded.interlaced_frame else None

    for layout, run in groupby(frames, get_layout):
        if layout is None:
            yield from run
            continue
        graph, pending = Graph(), deque[Frame]()
        graph.threads = 1
        for frame in run:
            decoded = cast("VideoFrame", frame._decoded)
            if not graph.configured:
                source = graph.add_buffer(
                    width=layout[0], height=layout[1], format=decoded.format, time_base=_TICK
                )
                nodes = source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")
                graph.link_nodes(*nodes).configure()
            pending.append(frame)
            graph.vpush(decoded)
            yield from _pull_frames(graph, pending)
        graph.vpush(None)
        yield from _pull_frames(graph, pending)


def _pull_frames(graph: Graph, pending: deque[Frame]) -> Iterator[Frame]:
    while pending:
        try:
            filtered = graph.vpull()
        except BlockingIOError, EOFError:
            return
        yield replace(pending.popleft(), _decoded=filtered)
