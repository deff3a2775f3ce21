"""Draws a table as a LaTeX `tabular`, for the package booktabs."""

from knobsweep.analysis.report.document import Table
from knobsweep.base.errors import UserError
from knobsweep.base.wording import printable

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # At the start of a row, these would be options of the `\\` before them.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
        "±": r"$\pm$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "µ": r"$\mu$",
        "–": "--",
    }
)


def latex_table(table: Table, caption: str | None = None, label: str | None = None) -> str:
    """The best row is bold. A caption is LaTeX already, and makes the table a float."""

    def line(cells: tuple[str, ...], is_bold: bool = False) -> str:
        texts = (printable(" ".join(cell.split())).translate(_ESCAPES) for cell in cells)
        return " & ".join(rf"\textbf{{{t}}}" if is_bold and t else t for t in texts) + r" \\"

    if label and not caption:
        raise UserError("LaTeX numbers a table by its caption, so a label needs `caption=` too.")
    sides = "".join("l" if column.is_text else "r" for column in table.columns)
    lines = [
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        line(tuple(column.title for column in table.columns)),
        r"\midrule",
        *(line(row, table.tones.get(at) == "good") for at, row in enumerate(table.rows)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if caption:
        names = [rf"\caption{{{caption}}}", *([rf"\label{{{label}}}"] if label else [])]
        lines = [r"\begin{table}", r"\centering", *names, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"
