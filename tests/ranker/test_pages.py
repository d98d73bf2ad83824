import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.ranker.pages import encoding
from slidewise.ranker.pages.blocks import Link
from slidewise.ranker.pages.files import parse_document, parse_page
from slidewise.ranker.pages.page import Page, Section

PROSE = "<p>A tyre goes flat when a thorn or a shard of glass pierces the inner tube within.</p>"
ARTICLE = PROSE * 8
ANSWER = "<p>The answer is to roughen the rubber before you apply the patch.</p>"
COMMENT = "<p>What a lovely piece of writing, thank you so much for all of it</p>"
LINKS = "".join(f'<li><a href="/{n}">Bicycle model {n}</a>' for n in range(12))


@pytest.mark.parametrize("rest", [b"", b" name=a><p>text</p>"])
def test_a_meta_tag_may_be_cut_off_where_the_encoding_is_detected(rest):
    assert "text" in parse_page(b"<p>text</p>".ljust(4091) + b"<meta" + rest, ".html").text


def test_fields_are_separate_and_boilerplate_is_dropped():
    page = Page.from_html(
        f"""<title> Flat
        tyres </title><style>p {{color: red}}</style><script>var secret = 1</script>
        <nav><a href="/">Homeward</a></nav><div class="cookie-banner">We bake cookies</div>
        <main><h1>Mending</h1>{PROSE * 6}<p><a href="/b">Elsewhere</a></p>
        <h2>Tools</h2><p>Two le<b>vers</b>.</p><p>A pump.</p>
        <div class="shareButtons">Tweet this</div></main>
        <div id="comments">{COMMENT * 20}</div>
        <footer>Imprint</footer>""",
        url="https://example.org/a",
    )
    assert (page.title, page.url) == ("Flat tyres", "https://example.org/a")
    assert page.headings == ("Mending", "Tools")
    assert page.text.endswith("Tools\nTwo levers.\nA pump.")
    for word in "red secret Homeward cookies Elsewhere Tweet lovely Imprint".split():
        assert word not in page.text


def test_readers_comments_inside_main_are_dropped():
    comments = f'<li class="comment">{COMMENT}</li>' * 5
    page = Page.from_html(f'<main>{ARTICLE}<div id="comments"><ol>{comments}</ol></div></main>')
    assert "lovely" not in page.text


@pytest.mark.parametrize(
    "markup",
    [
        '<div style="DISPLAY : none">spam</div>',
        '<span style="color:red;visibility:hidden">spam</span>',
        '<p style="font-size:0px">spam</p>',
        '<p style="position:absolute;left:-9999px">spam</p>',
        "<p hidden>spam</p>",
        '<div hidden id="S:0">spam</div>',
        "<pre><b hidden>spam</b></pre>",
        "<template><p>spam</p></template>",
        "<!-- spam -->",
        "<style>a{color:red} .x1, #y{display: none}</style><p class=x1>spam</p><p id=y>spam</p>",
    ],
)
def test_hidden_text_is_dropped(markup):
    assert Page.from_html(f"<body><p>shown</p>{markup}").text == "shown"


VISIBLE = {
    "print rule": '<style>@media print{.a{display:none}}</style><p class="a">answer</p>',
    "overridden": '<style>.t{display:none} .t.on{display:block}</style><p class="t on">answer</p>',
    "zero font": '<div style="font-size:0"><p style="font-size:14px">answer</p></div>',
    "translucent": '<p style="opacity:0.9">answer</p>',
    "section id": '<section id="search-and-share"><h2>answer</h2></section>',
    "sphinx id": f'<div>{ARTICLE}</div><div class="section" id="file-menu">The answer.</div>',
    "code comment": '<pre><span class="comment"># answer</span></pre>',
    "faq button": '<h3><button aria-expanded="false">answer</button></h3>',
    "results": '<ul class="search-results"><li><a href="/a">answer</a></ul>',
    "page form": f'<form><div class="has-sidebar">{ARTICLE}{ANSWER}</div></form>',
    "short form": f"<form>{ANSWER}</form>",
    "forum": f'<div class="comment">{ARTICLE}answer</div><div class="comment">{ARTICLE}</div>',
    "short section": f"<section>{PROSE * 50}</section><section><h2>End</h2><p>answer</p></section>",
    "topic in main": f'<main>{ARTICLE}<div class="cookies">{ANSWER}</div></main>',
    "strong topic": f'<div role=main>{ARTICLE}<div id="comments"><h2>A</h2>{ANSWER}</div></div>',
    "topic section": f'{ARTICLE}<div id="search"><h2>Search</h2>{ANSWER}</div>',
    "topic list": f"<main>{ARTICLE}<div id=cookies><h2>Cookies</h2><li>answer<li>100 g sugar</div>",
    "topic heading": f'{ARTICLE}<h2 class="search">answer</h2>{PROSE}',
    "topic part": f'<article>{ARTICLE}<div id="search"><div class="search-body">{ANSWER}',
    "below sidebar": f"<article><div>{ARTICLE}</div><aside>{LINKS}</aside><div>{ANSWER}",
    "linked item": f'{ARTICLE}<ul><li><a href="/a">The answer film</a> (1999)</ul>',
    "unclosed nav": f"<nav><ul>{LINKS}</ul><div>{ARTICLE}{ANSWER}</div>",
    "hidden wrapper": f'<div style="display:none">{ARTICLE}{ANSWER}</div><script>show()</script>',
    "read more": f'{ARTICLE}<p>So <span id="more" style="display:none">answer</span></p>',
    "replies": f'{PROSE}<div class="comments">{ARTICLE}{ANSWER}</div>',
    "tiny form": "<form>answer</form>",
    "second form": f"{PROSE}<form>{ANSWER}</form>",
    "faq": '<h3 class="faq-question">Why?</h3><div style="display:none">answer</div>',
    "callout": f"{ARTICLE}<aside>{ANSWER}</aside>{ARTICLE}",
    "above sidebar": f"<main><div>{ANSWER}</div><aside>{LINKS}</aside><div>{ARTICLE}</div></main>",
    "lead": f"<h2>Title</h2>{ANSWER}<ul>{LINKS}</ul><div>{ARTICLE * 3}</div>",
    "row heading": f'{ARTICLE}<table><tr><th><p><a href="/a">answer</a></p><td>1</table>',
    "tab": f"{ARTICLE}<div role=tabpanel hidden>answer</div>",
    "aria target": '<button aria-controls="z">Open</button><hr><div id="z" hidden>answer</div>',
    "onclick": '<b onclick="show(\'z\')">Open</b><hr><p id=z style="display:none">answer</p>',
    "accordion": '<h3><button>Why?</button></h3> <div style="display:none">answer</div>',
    "details": "<details><summary>Why?</summary>answer</details>",
    "shadow root": '<x-a><template shadowrootmode="open"><p>answer</p></template></x-a>',
    "noscript": f"<div id=app></div><noscript>{ANSWER}</noscript>",
    "xhtml": f'<?xml version="1.0"?><html><body>{PROSE}<script src="a"/><p>answer</p>',
    "cdata": '<?xml version="1.0"?><pre><![CDATA[a <answer> b]]></pre>',
    "undeclared xhtml": "<html><head><title/></head><body><p>answer</p>",
}


@pytest.mark.parametrize("name", VISIBLE)
def test_text_that_a_reader_can_see_is_kept(name):
    assert "answer" in Page.from_html(VISIBLE[name]).text


def test_streamed_segments_replace_their_fallbacks():
    page = Page.from_html(
        '<p>One</p><!--$?--><template id="B:0"></template><p>Loading</p><!--/$--><p>Four</p>'
        '<div hidden id="S:0"><p>Two</p><template id="P:1"></template></div>'
        '<div hidden id="S:1"><p>Three</p></div>'
        '<script>$RS("S:1","P:1")</script><script>$RC("B:0","S:0")</script>'
    )
    assert page.text.split() == ["One", "Two", "Three", "Four"]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('aspirin<sup><a href="#n">[12]</a></sup> works', "aspirin works"),
        ('aspirin<a href="#n"><sup>3</sup></a> works', "aspirin works"),
        ("aspirin<sup>3</sup> works", "aspirin 3 works"),
        ("the 1<sup>st</sup> m<sup>2</sup> of H<sub>2</sub>O", "the 1st m2 of H2O"),
        ('<i style="display: block">a</i><i class="d-block">b</i>c', "a b c"),
        ('<div class="flex"><span>Size</span><span>large</span></div>', "Size large"),
        ('<a href="/a">red</a><a href="/b">blue</a>', "red blue"),
        ('aspirin<a href="#n">3</a> or aspirin<sup>b</sup>', "aspirin 3 or aspirin b"),
        ('<span class="a">Size</span><span class="b">large</span>', "Size large"),
        ("<span>un</span><span>tied</span> <x-term>big</x-term> knot", "untied big knot"),
        ("<h1>One<br>line</h1>", "One line"),
        ('left<img src="x">right', "left right"),
        ("<span>T</span>he auto&shy;mo<wbr>bile", "The automobile"),
        (
            "<ruby><rb>大</rb><rt>おお</rt><rb aria-hidden=true>阪</rb><rt>さか</rt></ruby>へ",
            "大阪へ",
        ),
        ('<h2>Usage<a class="headerlink" href="#usage">¶</a></h2>', "Usage"),
    ],
)
def test_words_are_split_as_a_reader_sees_them(markup, expected):
    assert Page.from_html(markup).text == expected


@pytest.mark.parametrize("introduction", ["", ARTICLE])
def test_a_listing_keeps_its_links(introduction):
    page = Page.from_html(f"<nav><a href=/>Home</a></nav>{introduction}<ul>{LINKS}</ul>")
    assert page.text.splitlines()[-12:] == [f"Bicycle model {n}" for n in range(12)]
    assert "Home" not in page.text


def test_nearly_empty_pages_are_parsed():
    assert Page.from_html(b"<title>Only this</title>") == Page("", "Only this")
    assert Page.from_html(b"") == Page("") == Page.from_html(f"<nav>{PROSE}</nav>")
    assert Page.from_html("<svg><title>Icon</title></svg><h1>Real</h1>").title == "Real"


def test_sections_have_anchors_and_offsets():
    page = Page.from_html(
        '<html lang="de_AT">Intro<h1 id="a">A</h1>x<section id="b">\n<h2>B</h2>y</section>'
        '<a name="c"></a><h3>C</h3><h3><span id="d">D</span></h3><p id="no">z</p><h4>E</h4>'
    )
    assert page.language == "de-at"
    assert [(s.anchor, s.level, page.text[s.start : s.end]) for s in page.sections] == [
        ("", 0, "Intro"), ("a", 1, "A\nx"), ("b", 2, "B\ny"), ("c", 3, "C"), ("d", 3, "D\nz"),
        ("", 4, "E"),
    ]  # fmt: skip


def test_a_constructed_page_is_split_at_its_headings():
    sections = Page("a\nB\nc", "", "", ("B",)).get_sections()
    assert [section[:4] for section in sections] == [("", "", 0, 1), ("B", "", 2, 5)]
    assert Page("text").get_sections() == (Section("", "", 0, 4),)


def test_a_document_has_links_and_crawler_directives():
    markup = b"""<base href="../docs/"><link rel="Canonical" href="/a.html">
        <meta name="ROBOTS" content="NOINDEX, follow"><nav><a href="/">Home</a></nav>
        <p>See <b><a href="b.html#top" rel="nofollow">the
        guide</a></b> or <a href="mailto:a@example.org">write</a>.</p>"""
    document = parse_document(markup, ".html", "blog/post.html")
    assert document.links == (
        Link("./", "Home", in_main_text=False),
        Link("docs/b.html#top", "the guide", nofollow=True),
    )
    assert (document.canonical_url, document.noindex, document.nofollow) == ("a.html", True, False)
    absolute = parse_document(markup, ".html", "https://example.org/blog/post.html")
    assert absolute.links[1].url == "https://example.org/docs/b.html#top"


SENTENCES = {
    "cp1252": "Le café crème coûte 3 € – c’est très cher à côté de l’hôtel.",
    "cp1251": "Как заклеить камеру велосипеда в дороге, если нет запасной.",
    "shift_jis": "自転車のパンクを修理する方法について説明します。",
    "gbk": "自行车轮胎漏气的时候应该怎么修理，这里有详细的说明。",
}


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("codec", SENTENCES)
def test_legacy_encodings_read_as_utf8_does(codec, is_declared):
    markup = f"<title>T</title><p>{SENTENCES[codec]}</p>"
    meta = f'<meta charset="{codec}">' if is_declared else ""
    assert Page.from_html((meta + markup).encode(codec)) == Page.from_html(markup.encode())
    assert Page.from_text(SENTENCES[codec].encode(codec)).text == SENTENCES[codec]


@given(st.binary(max_size=12), st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_declared_utf8_reads_as_its_decoded_text_does(content, bom):
    content = content.replace(b"<", b"").replace(b"\0", b"")
    markup = bom + b'<meta charset="utf-8"><h1 id="%b">%b</h1>' % (
        content.replace(b'"', b""),
        content,
    )
    assert Page.from_html(markup) == Page.from_html(markup.decode(errors="replace"))


@pytest.mark.parametrize("suffix", [".html", ".md", ".txt"])
def test_utf16_files_are_not_taken_for_binary(suffix):
    assert parse_page("café".encode("utf-16"), suffix).text == "café"


def test_markdown_is_parsed_into_fields():
    page = Page.from_markdown(
        b'---\r\ntitle: "Bread"\r\nlang: en\r\n---\r\n# Starter, fed\r\n\r\nFeed *it* [daily](x).'
        b"\r\n\r\n```\r\n# no heading\r\n```\r\n<script>spam</script>\r\n\r\n"
        b"## Starter fed\r\n## Oven {#heat}\r\n|a|b|\r\n|-|-|\r\n|c|d|"
    )
    assert (page.title, page.language) == ("Bread", "en")
    assert page.text == "Starter, fed\nFeed it daily.\n# no heading\nStarter fed\nOven\na\nb\nc\nd"
    assert [section.anchor for section in page.sections] == ["starter-fed", "starter-fed-1", "heat"]
    assert Page.from_markdown("Rye\n---\ntext").title == "Rye"


@pytest.mark.parametrize(
    "markup",
    [
        "<div>" * 200_000,
        "<p>" + "".join(f"<b id={n}>" for n in range(1500)) + "</p>" + "<p>x</p>" * 3000,
        "<br>" * 2_100_000,
        "<p " + " ".join(f"a{n}" for n in range(20_000)) + ">",
    ],
    ids=["deep", "copied", "many", "attributes"],
)
def test_html_with_superlinear_parsing_cost_is_refused(markup):
    with pytest.raises(InputError, match="the HTML"):
        Page.from_html(markup)


def test_deep_or_malformed_html_within_the_limits_is_read():
    assert Page.from_html("<div>" * 1900 + "deep").text == "deep"
    assert Page.from_html("<x-a><template shadowrootmode=open>a" * 900).text.startswith("a\na")
    assert Page.from_html(f'<svg><path d="{"1 " * 50_000}"/></svg>drawn').text == "drawn"
    assert Page.from_html("<table>" + "<tr><td><font size=1>x" * 4000).text.count("x") == 4000


def test_an_oversized_page_is_refused(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_PAGE_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        Page.from_html(b"<p>more than ten bytes")


FRAGMENTS = [
    "<p>", "</p>", "<nav>", "<div class=menu>", "</div>", "<a href=#x>", "<h1>", "<h2 id=x>",
    "<main>", "</main>", "<table>", "<td>", "<style>", "</style>", ".a{display:none}", "}",
    "<frameset>", "<svg>", "<?x>", "<i hidden>", "<b class style id>", "<sup>", "<pre>", "<form>",
    "<template shadowrootmode>", '<div hidden id="S:0">', '<i id="B:0">', '$RC("B:0","S:0")',
    "<script/>", "<base href=//[>", "<a href>", PROSE, ARTICLE, "\ud800", "\0",
]  # fmt: skip


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=30))
def test_any_markup_gives_consistent_fields(fragments):
    markup = "".join(fragments)
    document = parse_document(
        b"<!doctype html>" + b" " * 4096 + markup.encode(errors="replace"), ""
    )
    for page in (Page.from_html(markup), Page.from_markdown(markup), document.page):
        lines = page.text.split("\n")
        assert all(line == " ".join(line.split()) for line in lines)
        assert set(page.headings) <= set(lines)
        parts = [page.text[section.start : section.end] for section in page.sections]
        assert "\n".join(parts) == page.text
        assert all(map(str.startswith, parts, (s.heading for s in page.sections), strict=True))


WRAPPER_NAMES = st.sampled_from(["text", "pagination", "sidebar", "search", "comments", "modal"])
SENTENCE = st.lists(st.sampled_from(["patch", "rubber", "a<b", "čistý"]), min_size=10, max_size=60)


@given(st.lists(st.tuples(WRAPPER_NAMES, SENTENCE, st.booleans()), min_size=1, max_size=8))
def test_no_prose_inside_main_is_lost_or_reordered(sections):
    sentences = [" ".join(words) + "." for _, words, _ in sections]
    markup = "".join(
        f'<div class="{name}"><p>{html.escape(sentence)}</p></div>'
        + (f"<nav>{LINKS}</nav>" if has_menu else "")
        for (name, _, has_menu), sentence in zip(sections, sentences, strict=True)
    )
    page = Page.from_html(f"<header><a href=/>Home</a></header><main>{markup}</main>")
    assert re.sub("^Home\n", "", page.text).splitlines() == sentences
