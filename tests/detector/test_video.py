import json
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from slidewise.core.errors import InputError
from slidewise.detector import read_labels
from slidewise.detector.boxes import compute_pairwise_iou
from slidewise.detector.inputs import decoding
from slidewise.detector.inputs.video import count_frames, is_video, read_frames


def make_grey_frames(count):
    return [np.full((32, 48, 3), 20 * number, np.uint8) for number in range(count)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264"])
def test_a_stride_keeps_the_sources_numbers_and_times(save_video, name):
    frames = list(read_frames(save_video(make_grey_frames(10), name), stride=3, threads=2))
    assert [frame.number for frame in frames] == [0, 3, 6, 9]
    assert [frame.time for frame in frames] == pytest.approx([0, 0.3, 0.6, 0.9])
    assert [frame.to_image().pixels.mean() for frame in frames] == pytest.approx(
        [0, 60, 120, 180], abs=3
    )


def test_variable_frame_rate_keeps_presentation_times(save_video):
    path = save_video(make_grey_frames(5), times=[0, 1, 2, 7, 19])
    assert [frame.time for frame in read_frames(path)] == pytest.approx([0, 0.1, 0.2, 0.7, 1.9])
    assert count_frames(path) == 5


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_metadata_of_a_video_is_applied(save_video, walker, degrees):
    (frame,) = read_frames(save_video([np.rot90(walker, -degrees // 90)], rotation=degrees))
    assert (frame.width, frame.height) == (192, 224)
    assert np.abs(frame.to_image().pixels.astype(int) - walker).mean() < 5


def test_an_anamorphic_video_is_scanned_in_true_shape(save_video, detector, walker, walker_box):
    (result,) = detector.stream(save_video([walker[:, ::2]], aspect=2))
    assert result.detections.width == 96
    assert (
        compute_pairwise_iou(result.detections.boxes * (2, 1, 2, 1), walker_box[None]).item() > 0.6
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_gives_its_frames_and_then_an_error(save_video, name):
    noise = np.random.default_rng(0).integers(0, 256, (30, 48, 48, 3), np.uint8)
    path = save_video(noise, name, **({"movflags": "faststart"} if "mp4" in name else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=f"{name}: truncated"):
        frames.extend(read_frames(path))
    assert 5 < len(frames) < 20


@pytest.mark.parametrize("content", ["", "text", "ffconcat version 1.0\nfile clip.mp4\n"])
def test_a_file_that_is_not_a_video_is_named(save_video, tmp_path, content):
    save_video(make_grey_frames(2))
    (tmp_path / "bad.mp4").write_text(content)
    with pytest.raises(InputError, match=r"bad\.mp4: not a video"):
        list(read_frames(tmp_path / "bad.mp4"))


def test_frames_past_the_limit_are_not_decoded(save_video, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FRAME_PIXELS", 1000)
    with pytest.raises(InputError, match="limit"):
        next(read_frames(save_video(make_grey_frames(2))))


def test_a_missing_extra_is_named(run_detector, save_video, monkeypatch):
    path = save_video(make_grey_frames(1))
    monkeypatch.setitem(sys.modules, "av", None)
    assert '".[video]"' in run_detector("detect", path, code=1).stderr


def test_a_drawn_video_is_upright_and_keeps_its_times(run_detector, save_video, walker):
    save_video([np.rot90(walker)] * 5, "a.mov", times=[0, 1, 4, 5, 9], rotation=-90)
    output = run_detector(
        "detect", "a.mov", "--stride", 2, "--draw", "drawn", "--format", "jsonl"
    ).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == [(0, 0), (2, 0.4), (4, 0.9)]
    frames = list(read_frames(Path("drawn/a.mp4")))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.4, 0.9])
    changed = np.abs(frames[2].to_image().pixels.astype(int) - walker).max(axis=2) > 60
    assert 0.005 < changed.mean() < 0.1


@pytest.mark.parametrize(
    ("name", "output"),
    [("yolo", "set"), ("voc", "set"), ("coco", "set/a.json"), ("mot", "set/gt.txt")],
)
def test_saved_frames_and_their_labels_read_back(run_detector, save_video, walker, name, output):
    save_video([walker, *[walker * 0] * 5, walker], "door.mp4")
    run_detector(
        "detect", "door.mp4", "--stride", 3, "--frames", "set", "--format", name, "--output", output
    )
    images = read_labels("set").images
    assert [(image.frame, len(image.boxes)) for image in images] == [(1, 1), (4, 0), (7, 1)]


def test_mot_gives_each_video_its_own_file(run_detector, save_video, walker):
    videos = [save_video([walker] * 2, name) for name in ("a/1.mp4", "b/1.mp4")]
    assert "directory" in run_detector("detect", *videos, "--format", "mot", code=1).stderr
    run_detector("detect", *videos, "--format", "mot", "--output", "out")
    for name in ("out/a/1.txt", "out/b/1.txt"):
        assert [row[:4] for row in Path(name).read_text().splitlines()] == ["1,-1", "2,-1"]


def test_a_title_that_is_not_utf8_is_not_an_error(tmp_path):
    with av.open(str(path := tmp_path / "a.avi"), "w") as container:
        container.metadata["title"] = "Strasse"
        stream = container.add_stream("mpeg4", 25, width=32, height=32)
        container.mux(stream.encode(av.VideoFrame(32, 32, "yuv420p")) + stream.encode())
    path.write_bytes(path.read_bytes().replace(b"Strasse", b"Stra\xdfe "))
    assert len(list(read_frames(path))) == 1


def get_times(path):
    return [frame.time for frame in read_frames(path)]


@pytest.mark.parametrize("second_start", [0, 500, 9000])
def test_timestamps_are_monotonic_across_concatenated_files(save_video, tmp_path, second_start):
    parts = [
        save_video(make_grey_frames(4), f"{index}.ts", times=range(start, start + 4))
        for index, start in enumerate((500, second_start))
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert get_times(tmp_path / "joined.ts") == pytest.approx(np.arange(8) / 10)


def test_a_long_pause_in_an_mp4_is_kept(save_video):
    path = save_video(make_grey_frames(3), times=[0, 1, 600])
    assert get_times(path) == pytest.approx([0, 0.1, 60])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_video_may_start_between_keyframes(save_video, walker, tmp_path, name):
    def set_keyframe_interval(stream):
        stream.cctx.gop_size = 12

    frames = [walker[index:][:64, :64] for index in range(24)]
    whole = save_video(frames, "whole.mp4", configure=set_keyframe_interval)
    with av.open(str(whole)) as source, av.open(str(tmp_path / name), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[3:-1]:
            packet.stream = stream
            target.mux(packet)
    assert get_times(tmp_path / name) == pytest.approx(np.arange(12) / 10)


@pytest.mark.parametrize(
    ("matrix", "store"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1)),
    ],
)
def test_a_mirror_tag_is_applied(save_video, walker, matrix, store):
    a, b, c, d = (value << 16 for value in matrix)
    path = save_video(
        [store(walker)] * 2,
        configure=lambda stream: stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30]),
    )
    for frame in read_frames(path):
        assert np.abs(frame.to_image().pixels.astype(int) - walker).mean() < 5


def test_interlaced_motion_has_no_comb(save_video, walker):
    def set_interlaced(stream):
        stream.cctx.options = {"crf": "10", "x264-params": "tff=1"}

    fields = [np.roll(walker, 12 * index, axis=1) for index in range(10)]
    woven = [top.copy() for top in fields[::2]]
    for frame, bottom in zip(woven, fields[1::2], strict=True):
        frame[1::2] = bottom[1::2]
    frames = list(read_frames(save_video(woven, configure=set_interlaced), stride=2))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.2, 0.4])
    for frame in frames:
        pixels = frame.to_image().pixels.astype(int)
        field_error = min(np.abs(pixels - fields[2 * frame.number + i]).mean() for i in (0, 1))
        assert field_error < np.abs(pixels - woven[frame.number]).mean() / 2


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_an_animation_is_a_video_and_a_still_is_not(save_image, name):
    first, *others = map(Image.fromarray, make_grey_frames(3))
    path = save_image(first, name, save_all=True, append_images=others, duration=[50, 200, 50])
    assert is_video(path) and not is_video(save_image(first, f"still-{name}"))
    assert get_times(path) == pytest.approx([0, 0.05, 0.25])
    levels = [frame.to_image().pixels.mean() for frame in read_frames(path, stride=2)]
    assert levels == pytest.approx([0, 40], abs=2)


def save_tagged_video(path, planes, colorspace):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 10, {"crf": "1"})
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        stream.cctx.width, stream.cctx.height = frame.width, frame.height
        stream.cctx.pix_fmt = "yuv444p"
        stream.cctx.colorspace = frame.colorspace = colorspace
        stream.cctx.color_range = frame.color_range = 2
        for _ in range(3):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_ycgco_is_converted(walker, tmp_path):
    matrix = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    planes = np.moveaxis(np.rint(walker @ matrix.T + (0, 128, 128)).astype(np.uint8), 2, 0)
    frame, *_ = read_frames(save_tagged_video(tmp_path / "a.mp4", planes.copy(), 8))
    assert np.abs(frame.to_image().pixels.astype(int) - walker).mean() < 2


def test_an_unconvertible_video_is_named_once_and_skipped(run_detector, save_image, walker):
    save_tagged_video(Path("a.mp4"), np.zeros((3, 32, 32), np.uint8), 14)
    save_image(walker, "b.jpg")
    result = run_detector("detect", "a.mp4", "b.jpg", code=1)
    assert (result.stderr.count("a.mp4: cannot convert"), result.stdout[:5]) == (1, "b.jpg")


def test_drawing_decodes_a_video_once(run_detector, save_video, monkeypatch):
    path, decode, calls = save_video(make_grey_frames(3), "in/a.mp4"), decoding._decode_packets, []
    monkeypatch.setattr(decoding, "_decode_packets", lambda *a: calls.append(1) or decode(*a))
    run_detector("detect", path, "--draw", "drawn")
    assert (len(calls), len(get_times(Path("drawn/a.mp4")))) == (1, 3)
