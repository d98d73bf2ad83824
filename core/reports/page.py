"""One self-contained HTML page. Everything that is put on it is escaped."""

import io
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING

from ..storage.escaping import escape_for_markup
from ..storage.output import StrPath, whole_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

# Defence in depth: the page may load no resource and run no script.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dde4 }
table { border-collapse: collapse; margin: 1rem 0; display: block; overflow-x: auto }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #e4e8ed; text-align: left;
         vertical-align: top }
.number { text-align: right; font-variant-numeric: tabular-nums }
.callout { background: #eef4fc; border-left: 4px solid #2f6fc4; padding: .7rem 1rem }
figure { margin: 1rem 0 }
figcaption { color: #566070; font-size: .85rem }
img { max-width: 100% }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(11rem, 1fr)); gap: 1rem }
.gallery figure { margin: 0 }
"""


def create_figure(width: float = 7.0, height: float = 4.0) -> Figure:
    """A matplotlib figure of this many inches, which needs no display and no global state."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


class ReportPage:
    def __init__(self, title: str) -> None:
        self._title = _escape_text(title)
        self._parts = [f"<h1>{self._title}</h1>"]

    def add_heading(self, text: str) -> None:
        self._parts.append(f"<h2>{_escape_text(text)}</h2>")

    def add_text(self, text: str, *, callout: bool = False) -> None:
        opening = '<p class="callout">' if callout else "<p>"
        self._parts.append(f"{opening}{_escape_text(text)}</p>")

    def add_bullets(self, items: Iterable[str]) -> None:
        self._parts += ["<ul>", *(f"<li>{_escape_text(item)}</li>" for item in items), "</ul>"]

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Columns of numbers are right-aligned; floats get three decimals."""
        body = list(rows)
        numeric = {i for row in body for i, cell in enumerate(row) if isinstance(cell, Real)}

        def render_row(tag: str, cells: Sequence[object]) -> str:
            openings = [f'{tag} class="number"' if i in numeric else tag for i in range(len(cells))]
            pairs = zip(openings, cells, strict=True)
            return (
                "<tr>"
                + "".join(f"<{o}>{_format_cell(cell)}</{tag}>" for o, cell in pairs)
                + "</tr>"
            )

        self._parts += [
            "<table>",
            render_row("th", header),
            *(render_row("td", r) for r in body),
            "</table>",
        ]

    def add_figure(self, figure: Figure, caption: str = "") -> None:
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=120, metadata={"Software": None})
        self._parts.append(_render_image(content, "png", caption))

    def add_images(self, images: Iterable[tuple[Image, str]]) -> None:
        """A grid of images, each with its caption."""
        self._parts.append('<div class="gallery">')
        for image, caption in images:
            content = io.BytesIO()
            image.convert("RGB").save(content, "JPEG", quality=85)
            self._parts.append(_render_image(content, "jpeg", caption))
        self._parts.append("</div>")

    def render_html(self) -> str:
        head = [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{self._title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        ]
        return "\n".join([*head, *self._parts, "</body>\n</html>\n"])

    def save(self, path: StrPath) -> None:
        with whole_file(path) as stream:
            stream.write(self.render_html())


new_figure = create_figure


def _escape_text(text: str) -> str:
    return escape(escape_for_markup(text))


def _format_cell(value: object) -> str:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):.3f}"
    return "" if value is None else _escape_text(str(value))


def _render_image(content: io.BytesIO, subtype: str, caption: str) -> str:
    source = f"data:image/{subtype};base64,{b64encode(content.getvalue()).decode()}"
    text = _escape_text(caption)
    return f'<figure><img src="{source}" alt="{text}"><figcaption>{text}</figcaption></figure>'
