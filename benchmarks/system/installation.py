"""Install Slidewise into an empty environment, and run its main jobs outside the checkout.

python -m benchmarks.system.installation {wheel,git} [--all-extras]

`wheel` is built from the working tree; `git` installs the last commit from a git URL. Without
extras, the commands run with no network and a read-only home, which needs Linux's `unshare`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from benchmarks.timing import print_table, start_server

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = ("core", "detector", "ranker")
ISOLATE = ["unshare", "--map-root-user", "--net", "--mount"]
REMOUNT_READ_ONLY = """
for directory in "$HOME" "$VIRTUAL_ENV"; do
    mount --bind "$directory" "$directory" && mount -o remount,bind,ro "$directory" || exit
done
"""
# Each shell command, and the text that it must print.
COMMANDS = {
    "detector --version": "slidewise",
    "detector detect street.jpg --draw drawn --format jsonl": '"box"',
    "detector detect street.jpg --format coco --output labels.json": "",
    "detector evaluate labels.json --report detector.html": "AP50",
    "detector train labels.json --steps 3 --output people.safetensors": "Saved",
    "detector detect street.jpg --model people.safetensors --format jsonl": '"box"',
    "detector export --output people.onnx": "Saved",
    "ranker rank 'flat bike tyre' pages --top 1": "puncture",
    "ranker score pairs.csv": "relevant",
    "ranker rerank collection": "Q0",
    "ranker evaluate pairs.csv --report ranker.html": "nDCG",
    "ranker train pairs.csv --output pages.safetensors": "Saved",
    "ranker rank 'flat bike tyre' pages --model pages.safetensors --top 1": "puncture",
    "ranker index pages --output index": "",
    "ranker search index 'flat bike tyre' --top 1": "puncture",
}
COMMANDS_WITH_EXTRAS = {"ranker rank 'flat bike tyre' pages --model deep --top 1": "puncture"}
COMMANDS_WITHOUT_EXTRAS = {
    "! ranker serve --port 0": "[serve]",
    "! detector serve --port 0": "[serve]",
    "! ranker rank tides pages --model deep": "[deep]",
}


def build_wheel(scratch: Path) -> Path:
    """Build a wheel from a copy of the sources, and check that it holds every file."""
    source = scratch / "source"
    for package in PACKAGES:
        ignore = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(CHECKOUT / package, source / package, ignore=ignore)
    files = (path.relative_to(source) for path in source.rglob("*") if path.is_file())
    expected = {f"slidewise/{path.as_posix()}" for path in files}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    pip = scratch / "environment/bin/pip"
    subprocess.run([pip, "wheel", "-q", "--no-deps", "--wheel-dir", scratch, source], check=True)
    shutil.rmtree(source)
    (wheel,) = scratch.glob("*.whl")
    with ZipFile(wheel) as archive:
        if missing := expected - set(archive.namelist()):
            sys.exit(f"The wheel lacks {', '.join(sorted(missing))}")
    print(f"{wheel.name}: {wheel.stat().st_size / 2**20:.1f} MB")
    return wheel


def describe_result(succeeded: bool, output: str, expected: str) -> str:
    if succeeded and expected in output and "Traceback" not in output:
        return "passed"
    return f"FAILED: {output[-300:]!r}"


def run_commands(work: Path, env: dict[str, str], all_extras: bool) -> Iterator[tuple[str, str]]:
    additional = COMMANDS_WITH_EXTRAS if all_extras else COMMANDS_WITHOUT_EXTRAS
    for line, expected in (COMMANDS | additional).items():
        command = (
            ["sh", "-c", line] if all_extras else [*ISOLATE, "sh", "-c", REMOUNT_READ_ONLY + line]
        )
        result = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
        yield line, describe_result(not result.returncode, result.stdout + result.stderr, expected)


def query_servers(work: Path, env: dict[str, str]) -> Iterator[tuple[str, str]]:
    rerank_body = json.dumps({"query": "tides", "documents": ["Two tides a day"]}).encode()
    image_body = (
        b'--boundary\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
        + (work / "street.jpg").read_bytes()
        + b"\r\n--boundary--\r\n"
    )
    form = "multipart/form-data; boundary=boundary"
    for line, path, body, content_type, expected in [
        ("detector serve", "/v1/vision/detection", image_body, form, "person"),
        ("ranker serve", "/v2/rerank", rerank_body, "application/json", "relevance_score"),
        ("ranker serve --index index", "/search?q=tyre", None, "", "puncture"),
        ("ranker serve --index index", "/search.js", None, "", "fetch"),
    ]:
        with (
            start_server(line.split(), cwd=work, env=env) as (url, _),
            closing(HTTPConnection(url.removeprefix("http://"), timeout=120)) as connection,
        ):
            headers = {"Content-Type": content_type} if body else {}
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            result = describe_result(response.status == 200, response.read().decode(), expected)
        yield f"{line}: {path}", result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--all-extras", action="store_true", help="also run deep and the servers")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        environment, home, work = scratch / "environment", scratch / "home", scratch / "work"
        venv.create(environment, symlinks=True, with_pip=True)
        url = (
            build_wheel(scratch).as_uri()
            if options.source == "wheel"
            else f"git+{CHECKOUT.as_uri()}"
        )
        requirement = f"slidewise{'[all]' if options.all_extras else ''} @ {url}"
        subprocess.run([environment / "bin/pip", "install", "-q", requirement], check=True)
        size = subprocess.check_output(["du", "-sm", environment], text=True).split()[0]
        print(f"The environment takes {size} MB\n")
        home.mkdir()
        shutil.copytree(CHECKOUT / "data/samples", work)
        env = {"PATH": f"{environment}/bin:{os.defpath}", "VIRTUAL_ENV": str(environment)}
        if options.all_extras:
            env = os.environ | env | {"PYTHONPATH": ""}
        else:
            env["HOME"] = str(home)
        rows = list(run_commands(work, env, options.all_extras))
        if options.all_extras:
            rows += query_servers(work, env)
    print_table(["Command", "Result"], rows)
    sys.exit(any(result != "passed" for _, result in rows))


if __name__ == "__main__":
    main()
