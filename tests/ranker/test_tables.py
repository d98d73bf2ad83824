import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.ranker.formats.lines import Lines, open_lines
from slidewise.ranker.formats.pairs import PAIRS
from slidewise.ranker.formats.rows import parse_grade
from slidewise.ranker.formats.tables import read_rows
from slidewise.ranker.formats.writing import RecordWriter


def parse_rows(text):
    return list(read_rows(Lines("pairs", io.StringIO(text, newline="")), PAIRS))


def parse_cells(text):
    return [list(row.cells.values()) for row in parse_rows(text)]


@pytest.mark.parametrize(
    "text",
    [
        "query,text\na,b\nc,d\n",
        "Query ;TEXT \r\na;b\r\n;\r\nc;d",
        "query\ttext\t\ra\tb\t\r  \rc\td\t\r",
        '"query", "text"\n"a", "b"\n"c", "d"\n',
        "My judgments,\n\nExported today\nsep=,\nquestion,passage\na,b\nc,d\n,\n",
        "```csv\nquery|text\na|b\nquery|text\nc|d\n```\n",
        "\ufeffquery,text\na,b\n\ufeffquery,text\nc,d\n",
        '\ufeff{"query": "a", "text": "b"}\n\ufeff{"query": "c", "text": "d"}',
        '[\n {"query": "a",\n  "text": "b"}, {"query": "c", "text": "d"}\n]',
        '// note\n{"query": "a", "text": "b"}\n\n{"Query": "c", "body": "d"}',
    ],
)
def test_table_variants_are_parsed(text):
    assert parse_cells(text) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_byte_order_marks_and_gzip(tmp_path, encoding):
    path = tmp_path / "PAIRS.TXT.gz"
    path.write_bytes(gzip.compress("query\ttext\ncafé\t茶\n".encode(encoding)))
    with open_lines(path) as lines:
        assert next(read_rows(lines, PAIRS)).cells == {"query": "café", "text": "茶"}


def test_unusual_cells_are_read_whole_and_unchanged():
    long = "x" * 200_000
    assert parse_cells(f"id,query,text\n007,NA,{long}\n") == [["007", "NA", long]]
    assert parse_cells(f'query,text\na,"b\n{long}"\nc,d') == [["a", f"b\n{long}"], ["c", "d"]]
    assert csv.field_size_limit() < len(long)
    assert parse_cells('{"query": "a", "text": "b\u2028c"}\n') == [["a", "b\u2028c"]]
    plain = [['"exact phrase"', '"Never closed'], ["b", '"Hello" she said'], ["c", 'ends so"']]
    assert parse_cells("query\ttext\n" + "".join(f"{a}\t{b}\n" for a, b in plain)) == plain


def test_a_spreadsheets_tsv_is_unquoted():
    text = 'query\ttext\na\t"one\n\ntwo"\n"b\tc"\t"say ""hi"""\nd\t"5"" nail"\n'
    assert parse_cells(text) == [["a", "one\n\ntwo"], ["b\tc", 'say "hi"'], ["d", '5" nail']]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a,b\nc,d\n", "no header"),
        ("query,text\na,b,c\n", "line 2: 3 cells"),
        ("query,text,label\na,b,1\nc,d", "line 3: 2 cells"),
        ('query,text\na,"b\nc,d\n', "line 2: bad quoting"),
        ("query,text,Text\na,b,c\n", "two columns"),
        ('[{"query": "a", "text": "b"}, []]', "JSON object"),
        ('{"query": "a", "text": "b"}\n{"query": "a"', "line 2: not valid JSON"),
        ('{"query": "a", "text": "b"}\n{"query": "a"}', "line 2: found only query"),
        ('{"query": "a", "text": "b"}\n{"query": "a", "title": "b", "txt": "c"}', "'txt'"),
        ('{"query": ' + "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_tables_are_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_cells(text)


def test_a_joined_file_may_order_its_columns_differently():
    rows = parse_rows("query,text\na,b\nText,Query\nd,c\n")
    assert [row.get_text("query") for row in rows] == ["a", "c"]


def test_a_workbook_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "pairs.xlsx").write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(InputError, match="save as CSV"), open_lines(tmp_path / "pairs.xlsx"):
        pass


def test_grades_are_parsed():
    assert [parse_grade(v) for v in ("Yes", "not relevant", True, "2.0", -2)] == [1, 0, 1, 2, 0]
    for invalid in ("0.5", "maybe", "", 1e9):
        with pytest.raises(ValueError, match="not a label"):
            parse_grade(invalid)


CELL = st.text(st.sampled_from('ab ,;\t"\r\n\u2028\0é'), max_size=8).map("x{}".format)


@given(st.lists(st.lists(CELL, min_size=2, max_size=2), max_size=4), st.sampled_from(",;"))
def test_csv_writer_output_round_trips(rows, separator):
    stream = io.StringIO(newline="")
    csv.writer(stream, delimiter=separator).writerows([["query", "text"], *rows])
    assert parse_cells(stream.getvalue()) == rows


@given(st.sampled_from(["", "query,text\n", "query\ttext\n", "{"]), st.text('q,\t"\n\r{}:#` '))
def test_any_text_is_read_or_refused(start, rest):
    try:
        assert all(len(row.cells) == 2 for row in parse_rows(start + rest))
    except InputError as error:
        assert str(error).startswith("pairs")


def write_scored(text, format):
    stream = io.StringIO()
    writer = RecordWriter(stream, format)
    for row in parse_rows(text):
        writer.write_row(row, {"score": 0.25})
    return stream.getvalue()


def test_csv_output_escapes_formulas_and_keeps_numbers():
    assert write_scored("query,text,n\n=1+1,@a,-1.50\n", "csv").endswith("'=1+1,'@a,-1.50,0.25\n")


def test_json_lines_stay_exact():
    line = '{"query":"=a","text":"b","price":1.10,"id":"007"'
    assert write_scored(line + "}\n", "jsonl") == line + ', "score": 0.25}\n'


def test_a_users_score_column_survives():
    record = json.loads(write_scored('{"query": "a", "text": "b", "score": 7}', "jsonl"))
    assert (record["input_score"], record["score"]) == (7, 0.25)


def test_csv_output_never_drops_a_late_key():
    with pytest.raises(InputError, match="'late'"):
        write_scored('{"query": "a", "text": "b"}\n{"query": "a", "text": "b", "late": 1}', "csv")
