from PIL import Image
from selectolax.lexbor import LexborHTMLParser

from slidewise.core.reports.page import ReportPage, create_figure


def test_user_text_is_escaped_and_images_are_embedded(tmp_path):
    text = '"></title><script>alert(1)</script>&amp;'
    page = ReportPage(text)
    page.add_heading(text)
    page.add_text(text, callout=True)
    page.add_bullets([text])
    page.add_table([text, "score"], [[text, 0.12345]])
    page.add_figure(create_figure(1, 1), text)
    page.add_images([(Image.new("L", (8, 8)), text)])
    page.save(tmp_path / "report.html")

    tree = LexborHTMLParser((tmp_path / "report.html").read_text("utf-8"))
    assert not tree.css("script")
    for tag in ("title", "h1", "h2", "p", "li", "th", "td", "figcaption"):
        assert tree.css_first(tag).text() == text
    assert tree.css_first("td.number").text() == "0.123"
    assert [image.attributes["src"][:11] for image in tree.css("img")] == ["data:image/"] * 2
