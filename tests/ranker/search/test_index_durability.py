import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from slidewise.core.errors import InputError
from slidewise.ranker import SearchIndex, build_index
from slidewise.ranker.search.storage import postings

FORMAT_1_INDEX = Path(__file__).parents[1] / "fixtures/index-format-1"
# For each line "DELAY SIZE", updates the index in a child that is killed after DELAY seconds
# and may write files of SIZE bytes. Forking spares each update Python's start-up time.
UPDATER = """
import os, resource, signal, sys, time
from slidewise.ranker import build_index
build_index(sys.argv[1], sys.argv[2] + "-warm-up")
time.sleep(0.1)
for line in sys.stdin:
    delay, size = map(float, line.split())
    start = time.monotonic()
    if not (pid := os.fork()):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), int(size)))
        try:
            build_index(sys.argv[1], sys.argv[2])
        except OSError:
            os._exit(3)
        os._exit(0)
    if delay:
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    print(status, time.monotonic() - start, flush=True)
"""
# Leaves ever more space free on the file system of argv[2], until an update succeeds.
FULL_DISK_UPDATER = """
import os, shutil, sys
from pathlib import Path
from slidewise.ranker import SearchIndex, build_index
site, disk = map(Path, sys.argv[1:])
build_index(site, disk / "index")
(site / "large.txt").write_text(" ".join(f"word{number}" for number in range(3000)))
for free_bytes in range(0, 2**20, 12288):
    (disk / "filler").unlink(missing_ok=True)
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free_bytes))
    try:
        build_index(site, disk / "index")
        outcome = "updated"
    except OSError:
        outcome = "failed"
    index, file_count = SearchIndex.open(disk / "index"), len(os.listdir(disk / "index"))
    print(outcome, len(index.pages), len(index.retrieve("euros word7")), file_count)
    del index
    if outcome == "updated":
        break
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses fork and rlimits")


@pytest.fixture
def run_update(site, output):
    command = [sys.executable, "-W", "ignore", "-c", UPDATER, site, output]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:

        def run_child(delay=0, max_file_size=2**40):
            print(delay, max_file_size, file=process.stdin)
            status, seconds = process.stdout.readline().split()
            return int(status), float(seconds)

        yield run_child


def write_edition(site, edition):
    for number in range(12):
        (site / f"{number}.txt").write_text(f"edition{'x' * edition}z of page {number}")


def read_edition(output):
    """The one edition that both the stored pages and the postings hold."""
    index = SearchIndex.open(output)
    [word] = {index.pages[f"{number}.txt"].text.split()[0] for number in range(12)}
    assert len(index.retrieve(f'"{word}"')) == 12
    return word.count("x")


@posix_only
def test_killed_update_leaves_the_old_index_or_the_new(site, output, run_update):
    write_edition(site, 0)
    run_update()
    write_edition(site, 1)
    _, duration = run_update()
    rng, current, statuses = Random(0), 1, []
    for edition in range(2, 22):
        write_edition(site, edition)
        statuses.append(run_update(delay=rng.uniform(0.001, 1.1 * duration))[0])
        previous, current = current, read_edition(output)
        assert current in (previous, edition)
    assert -9 in statuses
    assert run_update()[0] == 0
    assert read_edition(output) == 21
    assert len(list(output.iterdir())) == 2


@posix_only
def test_failed_write_loses_nothing(site, output, run_update):
    write_edition(site, 0)
    run_update()
    size = next(output.rglob("pages.sqlite")).stat().st_size
    write_edition(site, 1)
    (site / "large.txt").write_text(" ".join(f"word{number}" for number in range(3000)))
    for max_file_size in (0, size // 2, size, size + 60_000):
        assert run_update(max_file_size=max_file_size)[0] == 3
        assert read_edition(output) == 0
        assert len(list(output.iterdir())) == 2


def test_full_disk_loses_nothing(site, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=2m none "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("needs Linux's user namespaces, to mount a tmpfs")
    command = [*on_small_disk, sys.executable, "-c", FULL_DISK_UPDATER, site, disk]
    *failures, success = subprocess.check_output(command, text=True).splitlines()
    assert set(failures) == {"failed 5 1 2"} and success == "updated 6 2 2"


def test_searches_continue_during_an_update_and_a_second_writer_is_refused(
    site, output, lite_ranker
):
    build_index(site, output)
    index, stages = SearchIndex.open(output, lite_ranker), set()
    (site / "prices.html").write_text("<p>Everything is gratis.</p>")

    def check_during_update(stage, done, total):
        stages.add(stage)
        assert index.search("euros") and SearchIndex.open(output).retrieve("euros")
        with pytest.raises(InputError, match="another run is writing"):
            build_index(site, output)

    build_index(site, output, progress=check_during_update)
    assert stages == {"Reading", "Analysing"}
    assert index.search("gratis") and not index.search("euros")


def test_open_index_outlives_its_directory_and_follows_a_rebuild(site, output, lite_ranker):
    build_index(site, output)
    index = SearchIndex.open(output, lite_ranker)
    shutil.rmtree(output)
    assert index.search("euros")
    build_index(site / "guide", output)
    assert [hit.id for hit in index.search("puncture")] == ["tyres.html"]


def test_read_only_index_opens(shared_index, monkeypatch):
    monkeypatch.setattr(postings.os, "access", lambda path, mode: mode != os.W_OK)
    assert SearchIndex.open(shared_index.directory).retrieve("puncture")


def edit_manifest(directory, **changes):
    path = directory / "index.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("changes", [{}, {"analyser": "earlier"}, {"derived_layout": 0}])
def test_index_of_format_1_opens_and_updates(output, site, lite_ranker, changes):
    shutil.copytree(FORMAT_1_INDEX, output)
    edit_manifest(output, **changes)
    index = SearchIndex.open(output, lite_ranker)
    hit = index.search("patch an inner tube")[0]
    assert (hit.url, hit.anchor) == ("https://example.org/guide/tyres.html", "puncture")
    assert len(index.pages) == 5 and "prices.html" in index.retrieve("tariff")
    assert build_index(site, output).page_count == 5
    assert index.search("puncture")[0].url == "guide/tyres.html"


def test_newer_format_is_refused(site, output):
    build_index(site, output)
    edit_manifest(output, version=2)
    for action in (lambda: SearchIndex.open(output), lambda: build_index(site, output)):
        with pytest.raises(InputError, match="upgrade Slidewise"):
            action()


@pytest.mark.parametrize("name", ["index.json", "pages.sqlite"])
def test_corrupt_index_is_named_and_can_be_rebuilt(site, output, search_ids, name):
    build_index(site, output)
    os.truncate(next(output.rglob(name)), 60)
    for action in (lambda: SearchIndex.open(output), lambda: build_index(site, output)):
        with pytest.raises(InputError, match=r"corrupt.*--overwrite"):
            action()
    build_index(site, output, overwrite=True)
    assert search_ids(output, "euros") == ["prices.html"]


@pytest.mark.parametrize("pattern", ["meta.json", "*.term"])
def test_lost_postings_are_rebuilt_from_the_stored_pages(site, output, search_ids, pattern):
    build_index(site, output)
    next(output.rglob(pattern)).unlink()
    assert search_ids(output, "euros") == ["prices.html"]
    build_index(site, output)
    assert any(output.rglob(pattern))
