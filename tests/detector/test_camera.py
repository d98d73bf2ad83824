"""Live cameras, webhooks and snapshots. Every server is started here, on loopback."""

import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs
from slidewise.detector.inputs.camera import Camera
from slidewise.detector.outputs import webhook
from slidewise.detector.outputs.snapshots import Snapshots


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


@contextmanager
def start_http_server(handle_request):
    class Handler(BaseHTTPRequestHandler):
        do_GET = do_POST = handle_request

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # clients disconnect mid-response
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def send_motion_jpeg(handler, images, interval=0.0):
    handler.send_response(200)
    handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    handler.end_headers()
    for image in images:
        image.save(jpeg := io.BytesIO(), "JPEG")
        header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
        handler.wfile.write(header + jpeg.getvalue() + b"\r\n")
        time.sleep(interval)


def test_slow_consumer_gets_the_newest_frame_and_silence_is_offline():
    finished = threading.Event()

    def send_then_stall(handler):
        send_motion_jpeg(handler, [Image.new("RGB", (64, 48), (v, v, v)) for v in range(0, 200, 2)])
        finished.wait(60)

    with start_http_server(send_then_stall) as address, Camera(f"http://{address}/", 1) as camera:
        wait_until(lambda: camera._is_online is False)
        updates = iter(camera)
        online, newest, offline = next(updates), next(updates), next(updates)
        finished.set()
    assert (online.is_online, online.frame) == (True, None)
    assert newest.number == 99 and newest.frame.to_image().pixels.mean() == pytest.approx(
        198, abs=3
    )
    assert not offline.is_online


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_camera_that_connects_and_sends_nothing_is_offline(scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"{scheme}://admin:p#@ss@127.0.0.1:{listener.getsockname()[1]}/live"
        with Camera(url, timeout=0.3) as camera:
            update = next(iter(camera))
    assert not update.is_online
    assert "p#" not in update.cause + camera.name


@pytest.mark.parametrize(
    "source", ["door.mp4", "file:///door.mp4", "admin:secret@camera.example/a"]
)
def test_other_sources_are_refused(source):
    with pytest.raises(InputError, match="is not a camera") as raised:
        Camera(source)
    assert "secret" not in str(raised.value)


def test_webhook_retries_keeps_the_order_and_never_blocks(monkeypatch):
    received, released, statuses = [], threading.Event(), iter([503])

    def receive_event(handler):
        event = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        received.append(event["frame"])
        released.wait(60)
        handler.send_response(next(statuses, 204))
        handler.end_headers()

    monkeypatch.setattr(webhook, "MAX_QUEUED_EVENTS", 3)
    monkeypatch.setattr(webhook, "_RETRY_DELAYS", (0,))
    errors = []
    with (
        start_http_server(receive_event) as address,
        webhook.Webhook(f"http://me:p#@ss@{address}/secret", errors.append) as sender,
    ):
        sender.enqueue_event({"frame": 0})
        wait_until(lambda: received)
        for frame in range(1, 10):
            sender.enqueue_event({"frame": frame})
        released.set()
        wait_until(lambda: len(received) == 5)
    assert received == [0, 0, 7, 8, 9]
    assert errors == ["The webhook at 127.0.0.1 is losing events: 3 events are queued"]


def test_snapshots_stay_within_the_limit_across_runs_and_keep_user_files(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    (tmp_path / "mine.jpg").write_bytes(bytes(50_000))
    with Outputs() as outputs:
        snapshots = Snapshots(outputs, tmp_path, 10**6)
        edited, *paths = [snapshots.save_image(image, second, "line_cross") for second in range(4)]
    edited.write_bytes(b"annotated")
    with Outputs() as outputs:
        snapshots = Snapshots(outputs, tmp_path, 3 * paths[0].stat().st_size)
        paths += [snapshots.save_image(image, second, "line_cross") for second in (10, 11)]
    assert set(tmp_path.glob("*.jpg")) == {tmp_path / "mine.jpg", edited, *paths[-3:]}


@contextmanager
def start_process(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Watcher:
    """A running `detector watch`, whose output goes to files."""

    def __init__(self, stack, directory, *arguments):
        self.output, self.log = directory / "events.jsonl", directory / "log.txt"
        command = [Path(sys.executable).with_name("detector"), "watch", *arguments]
        with self.output.open("w") as stdout, self.log.open("w") as stderr:
            self.process = stack.enter_context(start_process(command, stdout=stdout, stderr=stderr))

    def read_events(self):
        return [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]

    def wait_for_event(self, event_type, after=0):
        """The number of events up to the first of this type that follows `after` events."""

        def list_types():
            assert self.process.poll() is None, self.log.read_text()
            return [event["type"] for event in self.read_events()]

        wait_until(lambda: event_type in list_types()[after:])
        return list_types().index(event_type, after) + 1

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0


def test_sigterm_during_a_blocked_read_ends_the_tracks(samples, tmp_path):
    street, has_track, finished = (
        Image.open(samples / "street.jpg"),
        *(threading.Event() for _ in "ab"),
    )
    posted = []

    def handle_request(handler):
        if handler.command == "GET":
            send_motion_jpeg(handler, (street for _ in iter(has_track.is_set, True)), 0.1)
            finished.wait(60)
        else:
            posted.append(json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
            handler.send_response(204)
            handler.end_headers()

    with start_http_server(handle_request) as address, ExitStack() as stack:
        outputs = ["--snapshots", tmp_path / "snapshots", "--webhook", f"http://{address}/hook"]
        watcher = Watcher(stack, tmp_path, f"http://{address}/video", "--timeout", 600, *outputs)
        stack.callback(finished.set)
        stack.callback(has_track.set)
        watcher.wait_for_event("track_start")
        has_track.set()
        time.sleep(0.3)
        watcher.terminate()
    events = watcher.read_events()
    assert (events[0]["type"], events[-1]["type"]) == ("camera_online", "track_end")
    assert Image.open(events[1]["snapshot"]).size == street.size
    assert posted == events


@pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs MediaMTX and FFmpeg"
)
def test_rtsp_camera_is_followed_through_a_restart(samples, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "admin", "pass": "k3y#a@b#c", "permissions": [{"action": "read"}]},
    ]
    config = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": users,
        "paths": {"live": {}},
    }
    (tmp_path / "mediamtx.yml").write_text(json.dumps(config))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    @contextmanager
    def start_camera():
        source = "ffmpeg -nostdin -loglevel quiet -re -loop 1 -framerate 5 -i".split()
        encoding = "-c:v libx264 -preset ultrafast -tune zerolatency -pix_fmt yuv420p -g 5".split()
        target = f"-f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{port}/live".split()
        with start_process(
            ["mediamtx", "mediamtx.yml"], cwd=tmp_path, stdout=subprocess.DEVNULL
        ) as server:
            wait_until(is_listening)
            with start_process([*source, samples / "street.jpg", *encoding, *target]):
                yield server

    with ExitStack() as stack:
        with start_camera() as server:
            watcher = Watcher(stack, tmp_path, f"rtsp://admin:k3y#a@b%23c@127.0.0.1:{port}/live")
            first_count = watcher.wait_for_event("track_start")
            server.kill()
        offline_count = watcher.wait_for_event("camera_offline", first_count)
        with start_camera():
            online_count = watcher.wait_for_event("camera_online", offline_count)
            second_count = watcher.wait_for_event("track_start", online_count)
            watcher.terminate()
    events = watcher.read_events()
    assert events[offline_count - 2]["type"] == "track_end"
    assert events[second_count - 1]["track_id"] > events[first_count - 1]["track_id"]
    assert "admin:***@" in watcher.log.read_text()
    assert "k3y" not in watcher.log.read_text() + watcher.output.read_text()
