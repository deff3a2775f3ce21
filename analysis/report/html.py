"""Draws blocks as HTML, with all text escaped."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from knobsweep.analysis.report.document import Block, printable


@dataclass(frozen=True)
class Picture:
    description: str
    data_url: str


@dataclass(frozen=True)
class Listing:
    """Lines as they were written, folded away under a caption."""

    caption: str
    lines: list[str]


PageBlock = Block | Picture | Listing

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("knobsweep.analysis.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters["kind"] = lambda block: type(block).__name__


def html_fragment(blocks: Sequence[PageBlock]) -> str:
    """For a notebook's cell. Its styles reach nothing outside it."""
    return _environment.get_template("blocks.html.j2").render(blocks=blocks)


def html_page(title: str, blocks: Sequence[PageBlock]) -> str:
    return _environment.get_template("page.html.j2").render(title=title, blocks=blocks)
