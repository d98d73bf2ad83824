"""URLs with credentials, numbers, separators and directory listings."""

from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.storage.directories import walk_files
from slidewise.core.storage.numbers import guess_separators, parse_number, split_fields
from slidewise.core.storage.urls import encode_credentials, mask_passwords, mask_url

PASSWORDS = st.text("aZ09#@/?:&=[é", min_size=1, max_size=12).filter(
    lambda text: "://" not in f":{text}"
)


@given(PASSWORDS, st.booleans())
def test_any_password_is_masked_and_reaches_the_client(password, is_encoded):
    url = (
        f"rtsp://admin:{quote(password, safe='') if is_encoded else password}@camera.example:554/a"
    )
    expected = "rtsp://admin:***@camera.example:554/a"
    assert mask_url(url) == expected
    assert mask_passwords(f"'{url}' and {url} failed") == f"'{expected}' and {expected} failed"
    parts = urlsplit(encode_credentials(url))
    assert (unquote(parts.password), parts.hostname) == (password, "camera.example")


@pytest.mark.parametrize(
    "text",
    ["https://site.example:8443/@name", "http://[::1]:80/a@b", "a:b@c.jpg", "ftp://me@host/"],
)
def test_text_without_a_password_is_unchanged(text):
    assert mask_url(text) == encode_credentials(text) == text


def test_secret_query_parameters_are_masked():
    url = "http://camera.example/video?user=admin&pwd=%s&channel=1"
    assert mask_url(url % "secret") == url % "***"


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_is_parsed_exactly(number):
    assert parse_number(repr(number)) == parse_number(number) == number


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 0,125 ", 0.125),
        ("-12,5", -12.5),
        ("1.234", 1.234),
        ("1,234.25", 1234.25),
        ("1.234,25", 1234.25),
        ("1\u00a0234,25", 1234.25),
        ("1,234,567", 1234567),
        ("−６．５", -6.5),
    ],
)
def test_numbers_of_any_locale_are_parsed(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize(
    ("text", "separator", "cause"),
    [
        ("1,234", None, "ambiguous"),
        ("1.234", ";", "ambiguous"),
        ("nan", None, "finite"),
        ("1,234,5", None, "finite"),
        (None, None, "finite"),
    ],
)
def test_ambiguous_and_invalid_numbers_are_refused(text, separator, cause):
    with pytest.raises(ValueError, match=cause):
        parse_number(text, separator)


@pytest.mark.parametrize("line", ["0 0,5 2", "0;0,5;2;", "0\t0,5\t2", '0,"0,5",2', "0 | 0,5 | 2"])
def test_rows_are_split_at_any_separator(line):
    assert split_fields(line, 3)[1] == ["0", "0,5", "2"]


def test_header_separator_with_most_fields_comes_first():
    assert next(guess_separators('query;"text, long";label')) == (
        ";",
        ["query", "text, long", "label"],
    )


def test_walk_uses_natural_order_and_skips_hidden_files_and_cycles(tmp_path):
    for name in ("f10", "f2", ".hidden", "__MACOSX/f1", "sub/f1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/cycle").symlink_to(tmp_path)
    names = [path.relative_to(tmp_path).as_posix() for path in walk_files(tmp_path)]
    assert names == ["f2", "f10", "sub/f1"]
