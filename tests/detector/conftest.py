from fractions import Fraction

import av
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from slidewise.detector import Detector
from slidewise.detector.cli import main


@pytest.fixture(scope="session")
def detector():
    return Detector.load(threads=1)


@pytest.fixture(scope="session")
def street(samples):
    return np.asarray(Image.open(samples / "street.jpg"))


@pytest.fixture(scope="session")
def walker(street):
    """192x224 pixels with one clear person, at `walker_box`."""
    return np.ascontiguousarray(street[320:544, 256:448])


@pytest.fixture(scope="session")
def walker_box():
    return np.array([68, 45, 125, 182], np.float32)


@pytest.fixture
def run_detector(tmp_path, monkeypatch):
    """Run `detector ARGUMENTS` in an empty directory, and check its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke_command(*arguments, code=0):
        result = CliRunner().invoke(main, map(str, arguments), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke_command


@pytest.fixture
def save_image(tmp_path):
    """Save pixels under a name in the test's directory."""

    def write_image(pixels, name, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
        image.save(path, **options)
        return path

    return write_image


@pytest.fixture
def write_files(tmp_path, save_image):
    """Write {name: text or bytes}, where None is a black 200x200 image; return the directory."""

    def write_each_file(files):
        for name, content in files.items():
            if content is None:
                save_image(np.zeros((200, 200, 3), np.uint8), name)
                continue
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write_each_file


@pytest.fixture
def save_video(tmp_path):
    """Encode frames as a video in the test's directory. `times` are in tenths of a second.

    `configure(stream)` may set more of the stream's properties. `options` go to the muxer.
    """

    def write_video(
        frames,
        name="clip.mp4",
        times=None,
        rotation=0,
        aspect=1,
        codec="h264",
        configure=None,
        **options,
    ):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(path), "w", container_options=options) as container:
            stream = container.add_stream(codec, 10, {"crf": "12", "preset": "superfast"})
            stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
            stream.cctx.bit_rate = 4_000_000
            stream.cctx.sample_aspect_ratio = Fraction(aspect)
            if rotation:
                stream.set_display_rotation(rotation)
            if configure:
                configure(stream)
            for pixels, time in zip(frames, times or range(len(frames)), strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
                frame.pts, frame.time_base = time, Fraction(1, 10)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write_video
