"""Tracking and counting, with a stand-in scanner that detects bright rectangles."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from slidewise.core.errors import InputError
from slidewise.detector import Detector, TrackingOptions, evaluate_tracks
from slidewise.detector.inputs.camera import Camera
from slidewise.detector.inputs.images import load_image
from slidewise.detector.inputs.video import Frame, read_frames
from slidewise.detector.scan.scanner import Scanner
from slidewise.detector.scan.search import Search
from slidewise.detector.tracking.regions import scan_regions

RED, BLUE = (250, 40, 40), (40, 40, 250)
HEIGHT, WIDTH = 160, 320
BACKGROUND = np.kron(
    np.random.default_rng(0).integers(40, 130, (HEIGHT // 8, WIDTH // 2, 3)), np.ones((8, 8, 1))
).astype(np.uint8)


def render_frame(*people, pan=0):
    """Each person is (centre x, colour), or (centre x, colour, top); later ones are in front."""
    pixels = BACKGROUND[:, pan : pan + WIDTH].copy()
    for x, colour, top in ((*person, 50)[:3] for person in people):
        pixels[top : top + 60, max(round(x) - 12, 0) : max(round(x) + 12, 0)] = colour
    return pixels


@pytest.fixture
def scanned_areas(monkeypatch):
    """Replaces the network, and lists the area of each scan."""
    areas = []

    def scan_rectangles(scanner, pixels, *arguments, **options):
        areas.append(pixels.shape[0] * pixels.shape[1])
        slices = [
            item
            for channel in (0, 2)
            for item in ndimage.find_objects(ndimage.label(pixels[:, :, channel] > 190)[0])
        ]
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in slices if x.stop - x.start > 14]
        return np.array(boxes, np.float32).reshape(-1, 4), np.full(len(boxes), 0.95)

    monkeypatch.setattr(Scanner, "scan", scan_rectangles)
    return areas


@pytest.fixture
def track(detector, scanned_areas):
    return lambda frames, fps=10, **options: list(detector.track(frames, fps=fps, **options))


def list_events(results, *types):
    return [event for result in results for event in result.events if event.type in types]


def get_ids_from_left(result):
    return result.detections.track_ids[np.argsort(result.detections.boxes[:, 0])].tolist()


@pytest.mark.parametrize("fps", [3, 25])
def test_ids_persist_through_a_crossing(track, fps):
    xs = np.arange(40, 280, 60 / fps)
    results = track([render_frame((x, RED), (320 - x, BLUE)) for x in xs], fps)
    assert get_ids_from_left(results[0]) == get_ids_from_left(results[-1])[::-1]
    assert results[-1].counts["tracks"] == 2


@pytest.mark.parametrize(("hidden_seconds", "track_count"), [(1.5, 1), (4, 2)])
def test_a_track_survives_only_a_short_occlusion(track, hidden_seconds, track_count):
    times = np.arange(0, 6, 0.2)
    people = [[] if 1 < t < 1 + hidden_seconds else [(30 + 40 * t, RED)] for t in times]
    assert track([render_frame(*each) for each in people], 5)[-1].counts["tracks"] == track_count


def test_ids_persist_while_the_camera_pans(track):
    pans = [0, 0, 0, 0, 64, 128, 128, 64, 0]
    frames = [render_frame((170 - pan, RED), (234 - pan, RED), pan=pan) for pan in pans]
    results = track(frames)
    assert all(get_ids_from_left(result) == [1, 2] for result in results)


@pytest.mark.parametrize(
    ("line", "xs", "expected"),
    [
        ("160,0,160,160", range(100, 220, 6), ["in"]),
        ("160,160,160,0", range(100, 220, 6), ["out"]),
        ("0.5,0,0.5,1", [*range(130, 190, 5), *range(190, 130, -5)], ["in", "out"]),
        ("160,0,160,160", [*range(130, 160, 4), *[157, 163] * 8, *range(160, 190, 4)], ["in"]),
        ("160,0,160,160", [*range(130, 160, 4), *[158, 162] * 4, *range(160, 130, -4)], []),
        ("160,0,160,80", range(100, 220, 6), []),  # the feet pass below its end
    ],
)
def test_crossings_count_once_by_direction(track, line, xs, expected):
    results = track([render_frame((x, RED)) for x in xs], lines=[f"door={line}"])
    assert [event.direction for event in list_events(results, "line_cross")] == expected
    counts = {direction: expected.count(direction) for direction in ("in", "out")}
    assert results[-1].counts["lines"] == {"door": counts}


def test_a_zone_counts_entries_exits_and_time(track):
    frames = [render_frame((x, RED)) for x in range(50, 300, 5)]
    results = track(
        frames, zones={"mat": (100, 90, 200, 130), "sky": "0,0,1,.4", "end": ".8,0,1,1"}
    )
    events = list_events(results, "zone_enter", "zone_exit")
    assert [(event.type[5:], event.zone) for event in events] == [
        (kind, zone) for zone in ("mat", "end") for kind in ("enter", "exit")
    ]
    assert events[1].duration == pytest.approx(2, abs=0.25)
    assert results[-1].counts["zones"]["mat"]["seconds"] == pytest.approx(events[1].duration)


def test_an_excluded_zone_is_never_tracked(track):
    results = track([render_frame((50, RED), (250, BLUE))] * 3, exclude=["0,0,.5,1"])
    assert results[-1].counts["tracks"] == 1


@given(st.lists(st.integers(-15, 15) | st.none(), min_size=1, max_size=40))
@settings(max_examples=20)
def test_events_are_balanced_for_any_walk(track, steps):
    xs = 160 + np.cumsum([step or 0 for step in steps])
    people = [[] if step is None else [(x, RED)] for x, step in zip(xs, steps, strict=True)]
    frames = [render_frame(*each) for each in people]
    results = track(frames, 4, lines=["160,0,160,160"], zones=["0,0,.5,1"])
    for types in (("track_start", "track_end"), ("zone_enter", "zone_exit")):
        for track_id in range(1, results[-1].counts["tracks"] + 1):
            actual = [e.type for e in list_events(results, *types) if e.track_id == track_id]
            assert actual == [*types] * (len(actual) // 2)
    crossings = results[-1].counts["lines"]["line1"]
    assert abs(crossings["in"] - crossings["out"]) <= results[-1].counts["tracks"]
    assert results[-1].counts["zones"]["zone1"]["occupancy"] == 0


def test_static_noisy_scene_is_scanned_only_periodically(track, scanned_areas):
    noise = np.random.default_rng(0).normal(0, 6, (7, HEIGHT, WIDTH, 3))
    track((render_frame() + noise[n % 7]).clip(0, 255).astype(np.uint8) for n in range(110))
    assert scanned_areas == [HEIGHT * WIDTH] * 3


def test_scanning_what_changed_gives_the_tracks_of_a_full_scan(track, scanned_areas):
    people = [[(280, BLUE)] + [(5 * n - 40, RED)] * (n > 10) for n in range(40)]
    frames = [render_frame(*each) for each in people]
    actual, area = track(frames), sum(scanned_areas)
    expected = track(frames, full_scan=True)
    assert area < 0.4 * 40 * HEIGHT * WIDTH
    for first, second in zip(actual, expected, strict=True):
        np.testing.assert_allclose(first.detections.boxes, second.detections.boxes, atol=1e-6)
    assert [result.count for result in actual] == [1] * 11 + [2] * 29


def test_a_moderate_score_keeps_an_id_only_where_the_background_differs(detector):
    """A post is in the scene from the start. One person stops; another vanishes behind the post."""
    pipeline, post = detector.create_pipeline(TrackingOptions()), (250, BLUE)
    for number in range(120):
        people = [(min(4 * number - 40, 100), RED)] * (number > 14)
        people += [(310 - 3 * (number - 20), BLUE)] * (20 <= number < 40)
        # The post is detected only after the second person has reached it.
        xs = [x for x, _ in people] + [post[0]] * (number >= 40)
        scanned = np.array([(x - 12, 50, x + 12, 110, 0.7) for x in xs]).reshape(-1, 5)
        frame = pipeline.prepare(render_frame(post, *people), number, number / 10)
        result = pipeline.update(frame, scanned)
    assert result.detections.track_ids.tolist() == [1]
    assert result.detections.boxes[0, 0] == pytest.approx(88, abs=1)


def test_a_region_that_cuts_a_box_is_enlarged(detector, scanned_areas):
    image = load_image(render_frame((60, RED), (200, BLUE, 90)))
    regions = np.array([(30, 30, 90, 130), (180, 80, 220, 145)]) / ((WIDTH, HEIGHT) * 2)
    rows = scan_regions(Scanner(detector.model), Search(), image, regions, 0.5)
    assert rows[:, :4].tolist() == [[48, 50, 72, 110], [188, 90, 212, 150]]
    assert len(scanned_areas) == 2
    assert sum(scanned_areas) < HEIGHT * WIDTH


def test_a_pipeline_continues_its_ids_after_finishing(detector, scanned_areas):
    pipeline = detector.create_pipeline(TrackingOptions())
    pipeline.process(render_frame((99, RED)), 0, 0.0)
    assert [event.type for event in pipeline.finish()] == ["track_end"]
    assert pipeline.process(render_frame((99, RED)), 1, 0.1).detections.track_ids.tolist() == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lines": ["a=1,2,3"]}, "two different points"),
        ({"lines": ["0.5,0,0.5,1.01"]}, "above 1"),
        ({"lines": ["a=0,0,9,9", "a=9,0,9,9"]}, "two lines are named 'a'"),
        ({"lines": ["900,0,900,99"]}, "outside this 320x160"),
        ({"zones": ["0,0 99,0 0,99 99,99"]}, "edges that cross"),
        ({"fps": 0}, "fps"),
        ({"threshold": 2}, "threshold"),
    ],
)
def test_invalid_options_name_the_cause(track, options, message):
    with pytest.raises(InputError, match=message):
        track([render_frame()], **options)


WALK = [render_frame((100 + 10 * n, RED)) for n in range(12)]


def test_the_command_writes_every_output(run_detector, save_video, scanned_areas):
    options = ["--events", "events.jsonl", "--report", "report.html", "--draw", "drawn"]
    line = "<b>$x$=160,0,160,160"
    result = run_detector("track", save_video(WALK, "door.mp4"), "--line", line, *options)
    assert result.stdout.splitlines()[-1] == "Line <b>$x$: 1 in, 0 out"
    events = [json.loads(text) for text in Path("events.jsonl").read_text().splitlines()]
    assert [event["type"] for event in events] == ["track_start", "line_cross", "track_end"]
    crossing = {"track_id": 1, "frame": 7, "time": 0.7, "line": "<b>$x$", "direction": "in"}
    assert events[1] == {"type": "line_cross", **crossing}
    page = Path("report.html").read_text()
    assert page.count("data:image/png") == 2 and "<b>" not in page
    assert len(list(read_frames(Path("drawn/door.mp4")))) == 12
    Path("events.jsonl").write_text("edited")
    assert "--overwrite" in run_detector("track", "door.mp4", *options, code=1).stderr


def test_a_directory_of_frames_keeps_its_numbers(run_detector, save_image, scanned_areas):
    for number, pixels in enumerate(WALK, 1):
        save_image(pixels, f"walk/{number:06d}.png")
    assert "--fps" in run_detector("track", "walk", code=1).stderr
    command = ["track", "walk", "--fps", 10, "--stride", 2]
    run_detector(*command, "--format", "mot", "-o", "tracks.txt", "--draw", "drawn")
    rows = Path("tracks.txt").read_text().splitlines()
    assert [row.split(",")[:2] for row in rows] == [[str(n), "1"] for n in range(1, 12, 2)]
    Path("gt.txt").write_text("".join(f"{n + 1},4,{89 + 10 * n},51,24,60\n" for n in range(12)))
    assert evaluate_tracks("gt.txt", "tracks.txt").idf1 == 1
    assert [f.time for f in read_frames(Path("drawn/walk.mp4"))][:2] == pytest.approx([0, 0.2])
    assert (
        run_detector(*command, "--format", "csv").stdout.splitlines()[2][:15] == "2,0.2,1,person,"
    )


@pytest.mark.parametrize("stop_index", [1, 7])
def test_resumed_run_equals_an_uninterrupted_one(
    run_detector, save_video, scanned_areas, monkeypatch, stop_index
):
    def run_tracker(name, *options, code=0):
        outputs = ["-o", f"{name}.jsonl", "--events", f"{name}.ndjson", "--draw", name]
        run_detector("track", "a.mp4", "--line", "160,0,160,160", *outputs, *options, code=code)

    def scan_until_interrupted(*arguments, **options):
        if len(scanned_areas) == scan_count + stop_index:
            raise KeyboardInterrupt
        return scan(*arguments, **options)

    save_video(WALK, "a.mp4")
    run_tracker("whole")
    scan, scan_count = Scanner.scan, len(scanned_areas)
    with monkeypatch.context() as patch:
        patch.setattr(Scanner, "scan", scan_until_interrupted)
        run_tracker("parts", code=130)
    assert not Path("parts.jsonl").exists()
    run_tracker("parts", "--resume")
    assert len(scanned_areas) == 2 * scan_count
    for ending in (".jsonl", ".ndjson", "/a.mp4"):
        assert Path(f"parts{ending}").read_bytes() == Path(f"whole{ending}").read_bytes()


def test_an_unreadable_frame_ends_the_tracks_and_is_an_error(
    run_detector, save_image, scanned_areas
):
    save_image(WALK[0], "walk/1.png")
    Path("walk/2.png").touch()
    assert "2.png" in run_detector("track", "walk", "--fps", 5, "-o", "a.jsonl", code=1).stderr
    assert json.loads(Path("a.jsonl").read_text())["events"][-1]["type"] == "track_end"


def test_the_shipped_model_follows_a_real_person(walker):
    frames = [np.roll(walker, shift, axis=1) for shift in range(-24, 32, 8)]
    *_, last = Detector.load(threads=1).track(frames, fps=10, lines={"door": (96, 0, 96, 224)})
    assert last.counts["lines"]["door"] == {"in": 1, "out": 0}
    assert last.detections.track_ids.tolist() == [1]


def test_a_url_is_tracked_live_and_its_password_is_masked(detector, scanned_areas, monkeypatch):
    def yield_updates(camera):
        frame = Frame(0, 0, 0.1, Image.fromarray(WALK[0]))
        yield camera.create_update(frame=frame)
        yield camera.create_update(is_online=False)

    monkeypatch.setattr(Camera, "_read_until_closed", lambda camera: None)
    monkeypatch.setattr(Camera, "__iter__", yield_updates)
    results = list(detector.track("rtsp://me:secret@camera.invalid/a"))
    types = [[event.type for event in result.events] for result in results]
    assert types == [["track_start"], ["track_end", "camera_offline"], []]
    assert "secret" not in results[0].source
