"""Inputs of any size for the batch benchmarks, made by repeating the test data."""

import csv
import json
import shutil
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from slidewise.ranker import read_judgments
from slidewise.ranker.formats.judgments import Judgments


def create_photos(data: Path, directory: Path, count: int) -> Path:
    """A COCO directory of Penn-Fudan's street photos, as symlinks."""
    source = data.resolve() / "people/test/pennfudan"
    ground_truth = json.loads((source / "annotations.json").read_text())
    (directory / "images").mkdir(parents=True)
    images, annotations = [], []
    for number, image in enumerate(islice(cycle(ground_truth["images"]), count), 1):
        original = source / "images" / Path(image["file_name"]).name
        name = f"images/{number:06}{original.suffix}"
        (directory / name).symlink_to(original)
        images.append(image | {"id": number, "file_name": name})
        for annotation in ground_truth["annotations"]:
            if annotation["image_id"] == image["id"]:
                annotations.append(annotation | {"id": len(annotations) + 1, "image_id": number})
    labels = ground_truth | {"images": images, "annotations": annotations}
    (directory / "annotations.json").write_text(json.dumps(labels))
    return directory


def read_candidates(data: Path, name: str = "trec-dl-2020", split: str = "test") -> Judgments:
    """A test collection with BM25's best 100 for each query."""
    directory = data / "relevance/test" / name
    judgments = read_judgments(directory, split, next((directory / "candidates").iterdir()))
    assert isinstance(judgments, Judgments)
    return judgments


def generate_labelled_pairs(judgments: Judgments, count: int) -> Iterator[tuple[str, str, int]]:
    """Query, text and grade. Each round's queries differ, and each text has a word of its own.

    So repeats never hit a cache, and an unbounded cache would show in the memory figures.
    """
    candidates = judgments.candidates or {}
    unique_pairs = [(query, page) for query in candidates for page in candidates[query]]
    for row, (query, page) in enumerate(islice(cycle(unique_pairs), count)):
        yield (
            f"{judgments.queries[query]} v{row // len(unique_pairs)}",
            f"{judgments.pages[page].text} ref{row}",
            judgments.labels[query].get(page, 0),
        )


def create_pairs(data: Path, path: Path, count: int) -> Path:
    """A CSV file of TREC DL 2020 pairs, 100 a query."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["query", "text", "label"])
        writer.writerows(generate_labelled_pairs(read_candidates(data), count))
    return path


def create_collection(data: Path, directory: Path, query_count: int) -> Path:
    """Cranfield in the BEIR layout, with this many judged queries in the split `test`."""
    (directory / "qrels").mkdir(parents=True)
    shutil.copyfile(
        data / "relevance/test/cranfield/corpus.jsonl.gz", directory / "corpus.jsonl.gz"
    )
    judgments = read_candidates(data, "cranfield", "sample")
    with (
        (directory / "queries.jsonl").open("w") as texts,
        (directory / "qrels/test.tsv").open("w") as qrels,
    ):
        print("query-id\tcorpus-id\tscore", file=qrels)
        for number, query in enumerate(islice(cycle(judgments.queries), query_count)):
            text = f"{judgments.queries[query]} v{number}"
            print(json.dumps({"_id": f"q{number}", "text": text}), file=texts)
            for page, grade in judgments.labels[query].items():
                print(f"q{number}\t{page}\t{grade}", file=qrels)
    return directory
