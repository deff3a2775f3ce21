"""A report as one HTML page that needs no network, no script and no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knobsweep.analysis.plots.cases import plot_curve, plot_phases
from knobsweep.analysis.plots.ranking import plot_frontier, plot_memory, plot_speedups
from knobsweep.analysis.plots.style import HEIGHT_INCHES, WIDTH_INCHES, fitting_height
from knobsweep.analysis.plots.training import plot_quality, plot_rates
from knobsweep.analysis.report.case_tables import case_blocks
from knobsweep.analysis.report.cases import CaseSet, case_sets
from knobsweep.analysis.report.conclusion import verdict_blocks
from knobsweep.analysis.report.document import Bars, Bullets, Heading, without_blanks
from knobsweep.analysis.report.hardware import hardware_blocks
from knobsweep.analysis.report.html import Listing, PageBlock, Picture, html_page
from knobsweep.analysis.report.insights import insight_blocks
from knobsweep.analysis.report.labels import labelled_rows, titles
from knobsweep.analysis.report.matrix import matrix_blocks
from knobsweep.analysis.report.model import Report
from knobsweep.analysis.report.notes import failures, notes
from knobsweep.analysis.report.phases import phase_blocks
from knobsweep.analysis.report.provenance import provenance_blocks
from knobsweep.analysis.report.sections import (
    are_lone,
    comparison_blocks,
    shift_blocks,
    source_blocks,
)
from knobsweep.analysis.verdict.comparison import Comparison

# A plot takes a tenth of a second or more, so only so many comparisons get theirs.
MAX_PLOTTED_COMPARISONS = 12
MAX_LISTINGS = 50
# Text stays text in the SVG, and equal reports give equal pages.
_SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "knobsweep"}


def report_page(report: Report) -> str:
    comparisons = report.comparisons
    blocks: list[PageBlock] = [*shift_blocks(report), *source_blocks(report)]
    titled = list(zip(titles(comparisons), comparisons, strict=True))
    if are_lone(comparisons):
        blocks += comparison_blocks(report)
    else:
        for title, comparison in titled:
            blocks += [
                Heading(title),
                *verdict_blocks(comparison, report.folder),
                *matrix_blocks(comparison),
            ]
            blocks += [Bullets(notes(comparison)), *insight_blocks(comparison)]
    blocks += hardware_blocks(comparisons)
    for title, comparison in titled[:MAX_PLOTTED_COMPARISONS]:
        if pictures := _pictures(comparison):
            blocks += [Heading(f"Plots: {title}" if len(titled) > 1 else "Plots"), *pictures]
    for case_set in case_sets(comparisons):
        blocks += _cases(case_set)
    blocks += [*_failures(report), *provenance_blocks(report)]
    return html_page("knobsweep report", without_blanks(blocks))


def _pictures(comparison: Comparison) -> list[Picture]:
    plots = [plot_speedups, plot_rates, plot_quality]
    if len(comparison.configurations) > 1:
        plots += [plot_memory, plot_frontier]
    return [picture for plot in plots for picture in _drawn(partial(plot, comparison))]


def _cases(case_set: CaseSet) -> Iterator[PageBlock]:
    yield Heading(f"Cases of {case_set.workload}")
    for block in phase_blocks(case_set):
        yield from _drawn(partial(plot_phases, case_set)) if isinstance(block, Bars) else [block]
    yield from case_blocks(case_set)
    for curve in case_set.curves():
        yield from _drawn(partial(plot_curve, case_set, curve))


def _failures(report: Report) -> list[PageBlock]:
    comparisons = report.comparisons
    told = [
        f"{title}: {line}" if len(comparisons) > 1 else line
        for title, comparison in zip(titles(comparisons), comparisons, strict=True)
        for line in failures(comparison)
    ]
    listings = [
        Listing(f"{label}, round {trial.round}: the end of its log", trial.summary.last_lines)
        for label, row in labelled_rows(comparisons)
        for trial in row.trials
        if trial.summary.last_lines and trial.summary.status != "ok"
    ]
    return [Heading("Failures"), Bullets(told), *listings[:MAX_LISTINGS]] if told else []


def _drawn(plot: Callable[[Axes], bool]) -> list[Picture]:
    with matplotlib.style.context(["default", _SVG_STYLE]), warnings.catch_warnings():
        # The browser sets the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(WIDTH_INCHES, HEIGHT_INCHES))
        ax = figure.add_subplot()
        if not plot(ax):
            return []
        height = fitting_height(ax)
        figure.set_figheight(height)
        figure.subplots_adjust(0.1, 0.5 / height, 0.8, 1 - 0.35 / height)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return [Picture(ax.get_title(loc="left"), f"data:image/svg+xml;base64,{data}")]
