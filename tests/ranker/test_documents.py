import io
import sys
import zipfile

import docx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from slidewise.core.errors import InputError
from slidewise.ranker import read_pages
from slidewise.ranker.pages import pdf, word
from slidewise.ranker.pages.files import parse_page


def create_pdf(pages, title=""):
    content = io.BytesIO()
    with PdfPages(content, metadata={"Title": title}) as writer:
        for lines in pages:
            figure = Figure()
            for index, line in enumerate(lines):
                figure.text(0.1, 0.9 - index / 20, line)
            writer.savefig(figure)
    return content.getvalue()


def create_word_file():
    document = docx.Document()
    document.add_heading("Kettles", 1)
    paragraph = document.add_paragraph("Use citric ")
    paragraph.add_run("spam").font.hidden = True
    paragraph.add_run("acid.")
    document.add_table(1, 1).cell(0, 0).text = "50 g"
    document.add_heading("Rinsing", 2)
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def test_word_notes_equations_and_unhidden_text_are_read():
    document, namespaces = docx.Document(), nsdecls("w", "m")
    paragraph = document.add_paragraph()
    paragraph.add_run("Shown ").font.hidden = False
    ruby = "<w:rt><w:r><w:t>とうきょう</w:t></w:r></w:rt>"
    ruby += "<w:rubyBase><w:r><w:t>東京</w:t></w:r></w:rubyBase>"
    paragraph._p.append(parse_xml(f"<w:r {namespaces}><w:ruby>{ruby}</w:ruby></w:r>"))
    equation = f"<m:oMath {namespaces}><m:r><m:t>E=mc2</m:t></m:r></m:oMath>"
    document.add_paragraph()._p.append(parse_xml(equation))
    note = "<w:footnote><w:p><w:r><w:t>A note.</w:t></w:r></w:p></w:footnote>"
    xml = f"<w:footnotes {namespaces}>{note}</w:footnotes>".encode()
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, xml)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(content := io.BytesIO())
    assert parse_page(content.getvalue(), "").text == "Shown 東京\nE=mc2\nA note."


def test_wrapped_pdf_lines_join_with_a_space_except_in_chinese_and_japanese():
    assert [block.text for block in pdf._join_lines("搜索的引\n擎 ab\nc de", {})] == [
        "搜索的引擎 ab c de"
    ]


def test_a_pdf_has_a_section_for_each_page():
    pages = [["Kettle care", "Fill the kettle with water and", "add citric acid."], ["Rinse it."]]
    page = parse_page(create_pdf(pages), "")
    assert page.text == "Kettle care\nFill the kettle with water and add citric acid.\nRinse it."
    assert [section.anchor for section in page.sections] == ["page=1", "page=2"]
    assert page.title == "Kettle care"
    assert parse_page(create_pdf(pages, "Manual"), ".pdf").title == "Manual"


def test_a_word_file_keeps_headings_and_tables_in_order():
    page = parse_page(create_word_file(), "")
    assert (page.title, page.text) == ("Kettles", "Kettles\nUse citric acid.\n50 g\nRinsing")
    assert [(s.heading, s.level) for s in page.sections] == [("Kettles", 1), ("Rinsing", 2)]


def test_unreadable_documents_are_refused_with_the_cause(monkeypatch):
    other_archive = io.BytesIO()
    with zipfile.ZipFile(other_archive, "w") as archive:
        archive.writestr("a.txt", "a")
    for content, suffix, cause in [
        (create_pdf([[]]), ".pdf", "OCR"),
        (create_pdf([["a"]])[:300], ".pdf", "corrupt"),
        (create_word_file()[:3000], ".docx", "not a valid"),
        (other_archive.getvalue(), ".docx", "not a valid"),
    ]:
        with pytest.raises(InputError, match=cause):
            parse_page(content, suffix)
    monkeypatch.setattr(word, "MAX_WORD_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        parse_page(create_word_file(), ".docx")


def test_without_the_extra_documents_are_counted_and_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.4")
    (tmp_path / "b.txt").write_text("text")
    notes = []
    assert len(read_pages([tmp_path], on_note=notes.append)) == 1
    assert "1 .pdf; PDF and Word need the 'documents' extra" in notes[0]
    with pytest.raises(InputError, match=r"a\.pdf: .*'documents' extra"):
        read_pages([tmp_path / "a.pdf"])
