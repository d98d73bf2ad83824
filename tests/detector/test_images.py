import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image, ImageOps

from slidewise.core.errors import InputError
from slidewise.detector.inputs.images import lift_pillow_limit, load_image, read_image_size

# How a camera stores an upright image under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def compute_difference(a, b):
    return np.abs(a.astype(float) - b).mean()


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def encode_png(width, height, depth=8, rows=b""):
    def encode_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + encode_chunk(b"IDAT", zlib.compress(rows))
        + encode_chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_exif_orientation_loads_upright(walker, save_image, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(STORED[orientation](walker), f"a.{suffix}", exif=exif, quality=95, method=0)
    assert read_image_size(path) == (192, 224)
    with Image.open(path) as opened:
        for source in (path, str(path), opened, opened):
            assert compute_difference(load_image(source).pixels, walker) < 3
    half = load_image(path, 2)
    assert (half.pixels.shape, half.width, half.height) == ((112, 96, 3), 192, 224)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("LA", "png"), ("P", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "jpg")],
)
def test_colour_modes_show_the_same_scene(walker, save_image, mode, suffix):
    image = Image.fromarray(walker).convert(mode, dither=Image.Dither.NONE)
    expected = np.asarray(image.convert("RGB"))
    for source in (image, save_image(image, f"a.{suffix}", quality=95)):
        assert compute_difference(load_image(source).pixels, expected) < 3


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("uint16", 257, 0),
        ("uint16", 16, 0),
        ("uint16", 1, 0),
        ("uint16", 4, 30_000),
        ("int32", 50, -4000),
        ("float32", 1 / 255, 0),
        ("float32", 1, 0),
        ("float32", 2 / 255, -1),
        ("float32", 0.1, 20),
    ],
)
def test_high_bit_depth_images_are_scaled_to_uint8_range(walker, tmp_path, dtype, gain, offset):
    for original in (walker, walker[:, :, 1]):
        deep = (original.astype(float) * gain + offset).astype(dtype)
        tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb" if deep.ndim == 3 else None)
        sources = [deep, tmp_path / "a.tif", *([Image.fromarray(deep)] if deep.ndim == 2 else [])]
        for source in sources:
            pixels = load_image(source).pixels
            actual = pixels if deep.ndim == 3 else pixels[:, :, 0]
            assert compute_correlation(actual, original) > 0.999
            assert np.ptp(actual) > 180


def test_twelve_bits_in_a_colour_png_keep_their_detail(walker, tmp_path):
    deep = (walker.astype(np.uint16) * 16).astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in deep)
    (tmp_path / "a.png").write_bytes(encode_png(192, 224, 16, rows))
    assert compute_difference(load_image(tmp_path / "a.png").pixels, walker) < 1


def test_a_hot_pixel_and_a_nan_do_not_darken_the_rest(walker):
    values = walker / 255
    values[0, 0], values[0, 1] = 1e30, np.nan
    assert compute_difference(load_image(values).pixels, walker) < 0.1


def test_transparent_pixels_are_hidden_but_a_constant_alpha_is_padding(walker):
    pixels = np.dstack([walker, np.zeros(walker.shape[:2], np.uint8)])
    assert np.array_equal(load_image(pixels).pixels, walker)
    pixels[100:, :, 3] = 255
    actual = load_image(pixels).pixels
    assert (actual[:100] == 255).all()
    assert np.array_equal(actual[100:], walker[100:])


def test_an_rgb_array_is_not_copied_and_a_pil_image_is_not_altered(walker, save_image):
    assert load_image(walker, 4).pixels is walker
    with Image.open(save_image(walker, "a.jpg")) as image:
        load_image(image, 4)
        assert np.asarray(image).shape == walker.shape


def test_a_large_image_is_copied_whole_in_strips(street):
    large = np.tile(street, (2, 1, 1))
    assert np.array_equal(load_image(Image.fromarray(large)).pixels, large)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_decodes_as_pillow_alone_decodes_it(street, save_image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(np.tile(street, (4, 3, 1)), "a.jpg", exif=exif)
    assert np.array_equal(load_image(path).pixels, ImageOps.exif_transpose(Image.open(path)))
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match="corrupt"):
        load_image(path)


def test_heic_loads_or_names_its_extra(walker, tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(walker)).save(
        tmp_path / "a.HEIC", quality=70, enc_params={"preset": "ultrafast"}
    )
    assert compute_difference(load_image(tmp_path / "a.HEIC").pixels, walker) < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a\.HEIC.*pip install.*heic"):
        load_image(tmp_path / "a.HEIC")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), (b"", "empty"), (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image")],
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.jpg: .*{cause}"):
        load_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize(
    "image",
    [np.zeros((3, 64, 64)), np.zeros((0, 5, 3)), np.zeros(5), np.full((4, 4), np.nan), [[1]], None],
)
def test_a_value_that_is_not_an_image_is_refused(image):
    with pytest.raises(InputError):
        load_image(image)


@given(
    arrays.arrays(
        arrays.floating_dtypes(sizes=(16, 32)) | arrays.integer_dtypes() | arrays.boolean_dtypes(),
        st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4)),
    ).filter(lambda values: np.isfinite(values[:, :, 0]).any())
)
@pytest.mark.filterwarnings("error")
def test_any_array_becomes_rgb_bytes(values):
    pixels = load_image(values).pixels
    assert (pixels.dtype, pixels.shape) == (np.uint8, (*values.shape[:2], 3))


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF"]), st.integers(0, 400), st.binary())
@pytest.mark.filterwarnings("ignore")
def test_a_corrupt_file_loads_or_is_refused(walker, tmp_path, kind, index, noise):
    file = io.BytesIO()
    Image.fromarray(walker[:24, :24]).save(file, kind)
    content = file.getvalue()
    (tmp_path / "a").write_bytes(content[:index] + noise + content[index + len(noise) :])
    try:
        assert load_image(tmp_path / "a").pixels.shape[2] == 3
    except InputError as error:
        assert str(tmp_path / "a") in str(error)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_dark_image_is_the_same_in_any_dtype(walker, dtype):
    dark = walker // 5 + 9
    for values in ((dark / 255).astype(dtype), dark.astype(dtype), dark.astype("int64")):
        assert np.array_equal(load_image(values).pixels, dark)


def test_bytes_load_as_the_file_does_and_respect_a_pixel_limit(walker, save_image):
    for name in ("a.jpg", "a.png"):
        path = save_image(walker, name)
        assert np.array_equal(load_image(path.read_bytes()).pixels, load_image(path).pixels)
        with pytest.raises(InputError, match=r"limit of 0\.04 megapixels"):
            load_image(path.read_bytes(), max_pixels=40_000)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_with_missing_data_is_an_error(walker, save_image, mode, options):
    content = save_image(Image.fromarray(walker).convert(mode), "a.jpg", **options).read_bytes()
    assert load_image(content).width == 192
    for reduce in (1, 4):
        with pytest.raises(InputError, match="corrupt"):
            load_image(content[:-1500] + content[-300:], reduce)


def test_a_webcams_padding_and_odd_headers_are_not_errors(walker, save_image):
    content = save_image(walker, "a.jpg").read_bytes()
    for variant in (
        content[:-2] + bytes(200) + content[-2:],
        content + b"trailer",
        content.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
        content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    ):
        assert np.array_equal(load_image(variant).pixels, load_image(content).pixels)


def test_pixel_limit_accepts_the_largest_phone_photo_but_no_decompression_bomb(
    tmp_path, walker, save_image
):
    jpeg = save_image(walker, "phone.jpg")
    sizes = (struct.pack(">HH", *size) for size in ((224, 192), (12240, 16320)))
    jpeg.write_bytes(jpeg.read_bytes().replace(*sizes, 1))
    assert read_image_size(jpeg) == (16320, 12240)
    (tmp_path / "phone.png").write_bytes(encode_png(16320, 12240))
    (tmp_path / "bomb.png").write_bytes(encode_png(60_000, 60_000))
    with pytest.raises(InputError, match="MAX_IMAGE_PIXELS"):
        read_image_size(tmp_path / "phone.png")
    with lift_pillow_limit():
        assert read_image_size(tmp_path / "phone.png") == (16320, 12240)
        with pytest.raises(InputError, match=r"bomb\.png.*250 megapixels"):
            load_image(tmp_path / "bomb.png")


def test_library_does_not_change_pillows_settings(samples):
    script = """
import sys, warnings
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
from slidewise.detector import Detector
Detector.load(threads=1).detect(sys.argv[1], 200)
assert Image.MAX_IMAGE_PIXELS == limit
assert Image.DecompressionBombWarning not in [entry[2] for entry in warnings.filters]
"""
    subprocess.run([sys.executable, "-c", script, samples / "street.jpg"], check=True)
