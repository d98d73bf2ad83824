import json
import os
import shutil
import sys
from random import Random

import docx
import pytest
from click.testing import CliRunner
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from slidewise.core.errors import InputError
from slidewise.ranker import SearchIndex, build_index
from slidewise.ranker.cli import main
from slidewise.ranker.search.indexing import files


def count_changes(summary):
    return summary.added, summary.changed, summary.removed


def test_command_indexes_each_format_and_counts_skipped_files(site, output, write_page):
    (site / "notes.md").write_text("# Saddles\nLeather saddles soften.")
    (site / "hours.txt").write_text("Open on Saturdays.")
    (site / "logo.png").write_bytes(b"\x89PNG")
    (site / "blank.txt").write_text(" ")
    write_page(site / "drafts/new.html", "Draft", "<p>Unfinished</p>")
    write_page(
        site / "private.html", "P", "<p>Hidden</p>", head="<meta name=robots content=noindex>"
    )
    result = CliRunner().invoke(main, f"index {site} --output {output} --exclude drafts".split())
    assert result.exit_code == 0
    for reason in ("unsupported format", "excluded", "noindex", "no text"):
        assert f"Skipped 1: {reason}" in result.stderr
    assert "7 pages: 7 added, 0 changed, 0 removed" in result.stderr
    assert {"notes.md", "hours.txt", "guide/tyres.html"} < set(SearchIndex.open(output).pages)


def test_unreadable_file_is_named_and_keeps_its_stored_page(site, output, search_ids):
    build_index(site, output)
    (site / "prices.html").write_bytes(bytes(range(32)) * 100)
    result = CliRunner().invoke(main, ["index", str(site), "--output", str(output)])
    assert result.exit_code == 1
    assert "prices.html" in result.stderr
    assert search_ids(output, "euros") == ["prices.html"]


def test_update_parses_only_files_whose_content_changed(site, output, write_page, monkeypatch):
    build_index(site, output)
    parsed_urls, parse_document = [], files.parse_document
    monkeypatch.setattr(
        files, "parse_document", lambda *args: parsed_urls.append(args[2]) or parse_document(*args)
    )
    manifest = (output / "index.json").read_text()
    assert count_changes(build_index(site, output)) == (0, 0, 0)
    assert (output / "index.json").read_text() == manifest

    (site / "index.html").write_bytes((site / "index.html").read_bytes())
    status = (site / "prices.html").stat()
    (site / "prices.html").write_text((site / "prices.html").read_text().replace("forty", "fifty"))
    os.utime(site / "prices.html", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert count_changes(build_index(site, output)) == (0, 1, 0)
    assert parsed_urls == ["prices.html"]


def test_deleted_renamed_and_excluded_pages_leave_the_results(site, output, search_ids):
    build_index(site, output)
    (site / "prices.html").unlink()
    (site / "guide/chain.html").rename(site / "guide/drivetrain.html")
    assert count_changes(build_index(site, output, exclude="brakes.*")) == (1, 0, 3)
    assert search_ids(output, "euros") == search_ids(output, "hydraulic") == []
    assert search_ids(output, "lubricant") == ["guide/drivetrain.html"]


def test_updates_match_a_fresh_build(tmp_path, output, write_page):
    """With 60 pages, small updates change the postings in place instead of rebuilding them."""
    rng, site, words = Random(0), tmp_path / "site", [f"word{c}{d}" for c in "bcdfg" for d in "kmp"]

    def write_random_page(number):
        link = f'<a href="{rng.randrange(64)}.html">{rng.choice(words)}</a>'
        body = f"<p>{' '.join(rng.choices(words, k=4))} and then {link} is all there is.</p>"
        write_page(site / f"{number}.html", f"Page {number}", body)

    def read_state(directory):
        index = SearchIndex.open(directory)
        store = index.get_snapshot().store
        analyses = store.get_analyses(list(store.get_numbers().values()))
        return dict(index.pages), analyses, [set(index.retrieve(word)) for word in words]

    for number in range(60):
        write_random_page(number)
    build_index(site, output)
    stale_counts = []
    for step in range(4):
        write_random_page(rng.randrange(56, 64))
        (site / f"{step}.html").unlink()
        build_index(site, output)
        build_index(site, tmp_path / f"fresh{step}")
        assert read_state(output) == read_state(tmp_path / f"fresh{step}")
        stale_counts.append(
            SearchIndex.open(output).get_snapshot().store.get_property("stale_count")
        )
    assert 0 in stale_counts and any(stale_counts)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("stie", {}, "does not exist"),
        ("empty", {}, "has no HTML"),
        ("other", {}, "would remove 5 of the 5 pages"),
        ("site", {"exclude": "*"}, "no page to index"),
        ("index", {}, "both an index and a source"),
        ("site", {"base_url": "example.org"}, "base_url must start"),
        ("site", {"language": "klingon"}, "unknown language"),
    ],
)
def test_mistyped_source_leaves_the_index_unchanged(site, output, source, options, message):
    build_index(site, output)
    (site.parent / "empty").mkdir()
    (site.parent / "other").mkdir()
    (site.parent / "other/notes.txt").write_text("Unrelated notes")
    before = sorted(output.rglob("*"))
    with pytest.raises(InputError, match=message):
        build_index(site.parent / source, output, **options)
    assert sorted(output.rglob("*")) == before


def test_overwrite_allows_replacing_the_sources(site, output):
    build_index(site, output)
    assert count_changes(build_index(site / "prices.html", output, overwrite=True)) == (0, 0, 4)


def test_output_with_foreign_files_is_refused(site):
    with pytest.raises(InputError, match="holds files but no index"):
        build_index(site / "prices.html", site / "guide")
    assert len(list((site / "guide").iterdir())) == 3


def test_index_inside_its_source_is_not_read(site):
    build_index(site, site / "search")
    assert build_index(site, site / "search").skipped == {}


def test_equal_paths_in_two_sources_get_distinct_ids(site, output, write_page):
    write_page(site.parent / "blog/index.html", "Blog", "<p>News</p>")
    build_index([site, site.parent / "blog"], output)
    assert {"index.html", "blog/index.html"} < set(SearchIndex.open(output).pages)


def test_tables_and_collections_are_sources(samples, tmp_path, output, search_ids):
    assert build_index(samples / "collection", tmp_path / "collection").page_count == 12
    rows = [
        {"id": "a", "text": "Tides follow the moon \ud800", "url": "https://e.org/a", "clicks": 3},
        {"id": "b", "html": "<h1>Bread</h1><p>Knead the dough</p>"},
    ]
    table = tmp_path / "pages.jsonl"
    table.write_text("\n".join(map(json.dumps, rows * 2)))
    build_index(table, output, base_url="https://other.org")
    assert SearchIndex.open(output).search("moon")[0].url == "https://e.org/a"
    assert SearchIndex.open(output).pages["a"].signals == {"clicks": 3}
    assert count_changes(build_index(table, output)) == (0, 0, 0)
    table.write_text("\n".join(map(json.dumps, [*rows, {"id": "a", "text": "Other"}])))
    with pytest.raises(InputError, match="two different pages have the id 'a'"):
        build_index(table, output)


def test_file_names_are_percent_encoded_in_urls(site, output, write_page):
    name = "Q&A #1/100% café?.html"
    write_page(site / name, "Questions", "<p>Espresso is free.</p>")
    link = '<a href="Q%26A%20%231/100%25%20caf%C3%A9%3F.html">refreshments</a>'
    write_page(site / "more.html", "More", f"<p>While you wait there are {link} in the shop.</p>")
    build_index(site, output, base_url="https://example.org/docs")
    index = SearchIndex.open(output)
    [hit] = index.search("espresso")
    assert hit.id == name
    assert hit.url == "https://example.org/docs/Q%26A%20%231/100%25%20caf%C3%A9%3F.html"
    assert name in index.retrieve("refreshments")


def test_links_count_when_the_site_is_published_under_a_path(site, output, write_page):
    links = '<a href="/docs/guide/brakes">stoppers</a> and <a href="/docs/prices/">fees</a>'
    shutil.rmtree(site / "guide")
    write_page(site / "guide/brakes.html", "Brakes", "<p>Pads wear.</p>")
    write_page(site / "more.html", "More", f"<p>Please read all about our {links} today.</p>")
    build_index(site, output)
    assert "guide/brakes.html" in SearchIndex.open(output).retrieve("stoppers")


def test_moved_index_needs_no_source_and_holds_no_path(site, output, tmp_path, search_ids):
    build_index(site, output)
    moved = output.rename(tmp_path / "moved #1 ü?")
    shutil.rmtree(site)
    assert search_ids(moved, "puncture") == ["guide/tyres.html"]
    contents = [path.read_bytes() for path in moved.rglob("*") if path.is_file()]
    assert not any(os.fsencode(tmp_path) in content for content in contents)


def test_pdf_and_word_files_are_searched_by_section(site, output, lite_ranker, monkeypatch):
    with PdfPages(site / "kettle manual.pdf", metadata={"Title": "Kettle care"}) as pdf:
        for line in ("Fill the kettle.", "Remove limescale with citric acid."):
            figure = Figure()
            figure.text(0.1, 0.9, line)
            pdf.savefig(figure)
    document = docx.Document()
    document.add_heading("Toasters", 1)
    document.add_heading("Cleaning", 2)
    document.add_paragraph("Empty the crumb tray.")
    document.save(site / "toaster.docx")
    (site / "truncated.pdf").write_bytes(b"%PDF-1.4")
    summary = build_index(site, output)
    assert summary.added == 7 and "truncated.pdf" in summary.errors[0]
    index = SearchIndex.open(output, lite_ranker)
    pdf_hit, word_hit = index.search("limescale")[0], index.search("crumbs")[0]
    assert (pdf_hit.url, pdf_hit.anchor) == ("kettle%20manual.pdf", "page=2")
    assert (pdf_hit.title, word_hit.title) == ("Kettle care", "Toasters")
    assert word_hit.heading == "Cleaning"
    monkeypatch.setitem(sys.modules, "pypdfium2", None)  # as without the `documents` extra
    with (site / "kettle manual.pdf").open("ab") as file:
        file.write(b"\n")
    assert "'documents' extra" in build_index(site, output).errors[0]
    assert index.search("limescale")
