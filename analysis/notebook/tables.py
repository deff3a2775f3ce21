"""The printed matrix as one table, for a paper."""

from collections.abc import Container, Sequence

import pandas as pd
from pandas.io.formats.style import Styler

from knobsweep.analysis.insights.labels import group_labels
from knobsweep.analysis.report.document import Column, Table, Tone
from knobsweep.analysis.report.sections.matrix import matrix_blocks
from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.analysis.verdict.settings import Settings, swept_settings
from knobsweep.base.errors import UserError, suggest


def matrix_table(comparisons: Sequence[Comparison], titles: Sequence[str] | None) -> Table:
    """Stack the matrices. With several, a first column says where each row is from."""
    places = group_labels([one.group for one in comparisons])
    is_text: dict[str, bool] = {"on": True} if len(comparisons) > 1 else {}
    rows: list[dict[str, str]] = []
    tones: dict[int, Tone] = {}
    for comparison in comparisons:
        shown = next(block for block in matrix_blocks(comparison) if isinstance(block, Table))
        own = [" ".join(column.title.split()) for column in shown.columns]
        is_text |= {title: one.is_text for title, one in zip(own, shown.columns, strict=True)}
        tones |= {len(rows) + at: tone for at, tone in shown.tones.items()}
        place = {"on": places[comparison.group]}
        rows += [place | dict(zip(own, cells, strict=True)) for cells in shown.rows]
    knobs = _knob_columns(comparisons, taken=is_text)
    rows = [row | own for row, own in zip(rows, knobs, strict=True)]
    # A name such as `lr=3 fused=1` would only repeat the knobs.
    is_spelt_out = any("=" in row["configuration"] for row in rows) and len(
        {(row.get("on"), *own.values()) for row, own in zip(rows, knobs, strict=True)}
    ) == len(rows)
    first = [title for title in ("on", "configuration") if title in is_text]
    figures = sorted((one for one in is_text if one not in first), key=lambda one: one == "status")
    usual = [*(first[:-1] if is_spelt_out else first), *knobs[0], *figures]
    is_text |= dict.fromkeys(knobs[0], True)
    for title in titles or ():
        if title not in is_text:
            raise UserError(f"The matrix has no column '{title}'. {suggest(title, is_text)}")
    kept = titles or usual
    columns = [Column(one, [row.get(one, "") for row in rows], is_text[one]) for one in kept]
    return Table(columns, tones)


def _knob_columns(comparisons: Sequence[Comparison], taken: Container[str]) -> list[Settings]:
    """For each row, the values of the keys that differ within a comparison."""
    groups = [[row.configuration for row in one.configurations] for one in comparisons]
    swept = {key for group in groups for own in swept_settings(group) for key in own}

    def title(key: str) -> str:
        short = key.removeprefix("knobs.")
        return f"config.{key}" if short in taken else short

    return [
        {title(key): value for key, value in own.items() if key in swept}
        for own in swept_settings([one for group in groups for one in group])
    ]


def styled_table(table: Table) -> Styler:
    frame = pd.DataFrame(table.rows, columns=[column.title for column in table.columns])
    texts = [column.title for column in table.columns if column.is_text]
    best = [at for at, tone in table.tones.items() if tone == "good"]
    style = frame.style.hide(axis="index").format(escape="html").format_index(escape="html", axis=1)
    style = style.set_properties((frame.index, texts), **{"text-align": "left"})
    return style.set_properties((best, frame.columns), **{"font-weight": "bold"})
