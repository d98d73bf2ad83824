import json
from pathlib import Path

import pytest

from slidewise.core.errors import InputError
from slidewise.detector import evaluate_tracks


def format_rows(track_id, frames, left=0, ending="1,-1,-1,-1"):
    return "".join(f"{frame},{track_id},{left + frame},1,40,100,{ending}\n" for frame in frames)


TRUTH = format_rows(1, range(1, 11)) + format_rows(2, range(1, 11), left=200)


@pytest.fixture
def score(write_files):
    def score_tracks(tracks, truth=TRUTH, **options):
        directory = write_files({"gt/gt.txt": truth, "tracks.txt": tracks})
        return evaluate_tracks(directory, directory / "tracks.txt", **options)

    return score_tracks


def test_perfect_tracks_score_one_and_none_score_zero(score):
    perfect, empty = score(TRUTH.replace(",2,2", ",9,2")), score("")
    assert (perfect.idf1, perfect.mota, perfect.hota) == (1, 1, 1)
    assert (empty.idf1, empty.mota, empty.hota, empty.misses) == (0, 0, 0, 20)


def test_id_switch_miss_and_false_positive_have_the_expected_costs(score):
    tracks = format_rows(5, range(1, 7)) + format_rows(6, range(7, 11))
    actual = score(tracks + format_rows(7, range(1, 9), left=200) + format_rows(8, [1], left=400))
    assert (actual.id_switches, actual.misses, actual.false_positives) == (1, 2, 1)
    assert actual.mota == pytest.approx(1 - 4 / 20)
    assert actual.idf1 == pytest.approx(2 * (6 + 8) / (20 + 19))
    assert actual.hota == pytest.approx((18 / 21 * (6 * 0.6 + 4 * 0.4 + 8 * 0.8) / 18) ** 0.5)


def test_a_box_on_a_distractor_is_dropped_and_one_on_a_car_is_false(score):
    rows = [(1, 0, "1,1,0.1"), (2, 200, "0,7,1"), (3, 400, "0,3,1")]
    truth = "".join(format_rows(track_id, [1], left, ending) for track_id, left, ending in rows)
    actual = score(truth, truth)
    assert (actual.label_count, actual.misses, actual.false_positives) == (1, 0, 1)


def test_strided_tracks_are_scored_on_their_own_frames(score):
    notes, frames = [], range(1, 11, 2)
    actual = score(format_rows(1, frames) + format_rows(2, frames, 200), on_note=notes.append)
    assert (actual.idf1, actual.label_count) == (1, 10) and "stride of 2" in notes[0]


@pytest.mark.parametrize(
    ("tracks", "message"),
    [
        (format_rows(-1, [1]), "detections and not tracks"),
        (format_rows(3, [1, 1]), "id 3 twice in frame 1"),
        (format_rows(3, [0, 1]), "from 1"),
    ],
)
def test_a_file_that_is_not_tracks_is_refused(score, tracks, message):
    with pytest.raises(InputError, match=message):
        score(tracks)


def test_the_command_scores_tracks_and_mot_detections(run_detector, write_files):
    write_files({"gt.txt": format_rows(1, [1, 2]), "1.jpg": None, "2.jpg": None})
    Path("out.txt").write_text(format_rows(4, [1], ending="0.8,-1,-1,-1"))
    command = ["evaluate", "gt.txt", "--format", "json"]
    assert json.loads(run_detector(*command, "--tracks", "out.txt").stdout)["mota"] == 0.5
    assert json.loads(run_detector(*command, "--detections", "out.txt").stdout)["recall"] == 0.5
    assert "IDF1" in run_detector("evaluate", ".", "--tracks", "out.txt").stdout
    run_detector(*command, "--tracks", "out.txt", "--report", "a.html", code=2)
