"""Pieces of HTML. Each function escapes its text, and takes a `body` or `parts` as markup."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from html import escape

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 1100px; margin: 0 auto;
       padding: 24px; overflow-wrap: anywhere }
h1 { font-size: 24px; line-height: 1.25 }
h2 { font-size: 19px; margin-top: 36px; border-bottom: 1px solid #ddd }
h3, h4 { font-size: 16px; margin: 20px 0 6px }
pre { font: 12.5px/1.45 ui-monospace, monospace; background: #f6f7f9; padding: 10px 12px; margin: 6px 0;
      border-radius: 4px; overflow: auto; max-height: 560px; white-space: pre-wrap }
mark { background: #fde9c8 }
table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: 3px 20px 3px 0; border-bottom: 1px solid #eee }
th { color: #555; font-weight: 600; white-space: nowrap }
details { border-left: 3px solid #dde5ee; padding: 2px 0 2px 12px; margin: 8px 0 }
summary { cursor: pointer; color: #2166ac }
dl { display: flex; flex-wrap: wrap; gap: 10px }
dl div { background: #f6f7f9; border-radius: 4px; padding: 8px 14px }
dt { font-size: 12.5px; color: #555 }
dd { margin: 0; font-size: 18px }
svg { max-width: 100%; height: auto }
.beside { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 24px }
"""


def section(level: int, title: str, *parts: str) -> str:
    return "\n".join((f"<section><h{level}>{escape(title)}</h{level}>", *parts, "</section>"))


def beside(*parts: str) -> str:
    return f'<div class="beside">{"".join(parts)}</div>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def bullets(texts: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>"


def code(text: str, marked: Container[str] = ()) -> str:
    lines = (f"<mark>{escape(line)}</mark>" if line in marked else escape(line) for line in text.strip().splitlines())
    return "<pre>" + "\n".join(lines) + "</pre>"


def fold(title: str, body: str, *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{body}</details>"


def figures(values: Mapping[str, str]) -> str:
    cards = (f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in values.items())
    return f"<dl>{''.join(cards)}</dl>"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without titles, each row's first cell is its title."""

    def cell(text: str, is_title: bool) -> str:
        return f"<th>{escape(text)}</th>" if is_title else f"<td>{escape(text)}</td>"

    lines = ["".join(cell(text, True) for text in titles)] if titles else []
    lines += ["".join(cell(text, not titles and i == 0) for i, text in enumerate(row)) for row in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
