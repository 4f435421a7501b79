"""Building blocks of a self-contained HTML page. Plain strings are escaped; only `Html` passes as it is."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from importlib import resources

lazy from matplotlib.figure import Figure

# Even if a user's text were left unescaped, the browser still runs nothing and fetches nothing.
_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Html(str):
    """Markup that is safe to include."""


def join_html(*parts: str) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(part) for part in parts))


def render_tag(name: str, /, *parts: str, **attributes: str) -> Html:
    """Render an element. A trailing underscore in an attribute's name is dropped, for `class_`."""
    return Html(f"{_render_start_tag(name, **attributes)}{join_html(*parts)}</{name}>")


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric_columns: int = 0) -> Html:
    """The first `numeric_columns` columns are aligned to the right."""

    def render_row(cell: str, cells: Sequence[str]) -> Html:
        styles = ["text-align:right"] * numeric_columns + ["text-align:left"] * len(cells)
        return render_tag(
            "tr", *(render_tag(cell, text, style=css) for text, css in zip(cells, styles, strict=False))
        )

    body = render_tag("tbody", *(render_row("td", cells) for cells in rows))
    return render_tag(
        "div",
        render_tag("table", render_tag("thead", render_row("th", header)), body),
        style="overflow-x:auto",
    )


def render_figure(figure: Figure, description: str) -> Html:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return _render_start_tag("img", src=source, alt=description)


def render_listing(title: str, text: str) -> Html:
    return render_tag("details", render_tag("summary", title), render_tag("pre", text))


def render_page(title: str, *parts: str) -> Html:
    head = [
        _render_start_tag("meta", charset="utf-8"),
        _render_start_tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _render_start_tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _SECURITY_POLICY}),
        render_tag("title", title),
        render_tag(
            "style", Html(resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
        ),
    ]
    body = render_tag("body", render_tag("main", render_tag("h1", title), *parts))
    return Html(f"<!doctype html>\n{render_tag('html', render_tag('head', *head), body, lang='en')}\n")


def _render_start_tag(element: str, /, **attributes: str) -> Html:
    text = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    return Html(f"<{element}{text}>")
