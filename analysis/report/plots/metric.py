"""Any logged value over steps, work or time: the mean of the repeats, in a band over them."""

from collections.abc import Callable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from knobsweep.analysis.report.plots import style
from knobsweep.analysis.report.plots.training import coloured
from knobsweep.analysis.sources.step_values import Column
from knobsweep.analysis.summary import LoggedValues
from knobsweep.analysis.summary.values import find_value, not_logged
from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.base.errors import UserError, suggest
from knobsweep.base.sweep.store import Trial

MAX_POINTS = 400
# For each choice of axis, the positions that will do, each with its label.
_AXES = {
    "steps": {"step": "step"},
    "work": {"tokens": "tokens", "samples": "samples"},
    "tokens": {"tokens": "tokens"},
    "samples": {"samples": "samples"},
    "time": {"elapsed_s": "time since the start (s)"},
}
Curve = tuple[Column, Column]


def metric_plot(
    comparison: Comparison,
    values_of: Callable[[Trial], LoggedValues],
    name: str,
    over: str,
    smooth: int,
) -> Callable[[Axes], bool]:
    """Return what draws the plot. Raises UserError if there is no such value or axis."""
    if over not in _AXES:
        raise UserError(f"Cannot plot over {over}. {suggest(str(over), _AXES)}")
    if not isinstance(smooth, int) or smooth < 1:
        raise UserError(f"smooth is how many readings to average, such as 20; got {smooth}.")
    runs = {
        row: list(map(values_of, row.ok_trials or row.trials)) for row in comparison.configurations
    }
    known = [values.name for its in runs.values() for run in its for values in run.values]
    found = [
        (row, run, values)
        for row, its in runs.items()
        for run in its
        if (values := find_value(run.values, name))
    ]
    if known and not found:
        raise UserError(not_logged(name, known))
    axis = next(
        (one for one in _AXES[over] if all(run.at(one, its) is not None for _, run, its in found)),
        None,
    )
    if axis is None:
        raise UserError(f'Not every trial of {name} has its {over}. Plot it with over="steps".')

    def draw(ax: Axes) -> bool:
        lines: dict[str, Artist] = {}
        rows = list(dict.fromkeys(row for row, _, _ in found))
        for row, colour in coloured(comparison, rows):
            curves = [
                (positions[finite], _smoothed(values.value[finite], smooth))
                for its, run, values in found
                if its is row
                and (positions := run.at(axis, values)) is not None
                and (finite := np.isfinite(values.value)).any()
            ]
            if curves:
                curves = _at_mean_times(curves) if over == "time" else curves
                lines[style.label(row, comparison)] = _draw_repeats(curves, colour, ax)
        if lines:
            ax.set_xlabel(_AXES[over][axis])
            ax.set_ylabel(style.plain(name))
            style.readable_ticks(ax.xaxis)
            style.title(ax, style.plain(f"{name} over {over}"), len(lines), len(rows))
            style.legend(ax, list(lines.items()))
        return bool(lines)

    return draw


def _at_mean_times(curves: list[Curve]) -> list[Curve]:
    """Pair the repeats' readings in order. Start-up varies, so their times may hardly overlap."""
    count = min(len(times) for times, _ in curves)
    mean_times = np.mean([times[:count] for times, _ in curves], axis=0)
    return [(mean_times, values[:count]) for _, values in curves]


def _draw_repeats(curves: list[Curve], colour: str, ax: Axes) -> Artist:
    """Draw the stretch that all repeats cover. Repeats that share none are set side by side."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    points = max(len(x) for x, _ in curves)
    if start >= end:
        grid = np.array([np.mean([x[-1] for x, _ in curves])])
    elif points > MAX_POINTS:
        grid = np.linspace(start, end, MAX_POINTS)
    else:
        grid = np.unique(np.clip(max((x for x, _ in curves), key=len), start, end))
    heights = np.array([np.interp(grid, x, y) for x, y in curves])
    if len(curves) > 1:
        ax.fill_between(grid, heights.min(0), heights.max(0), color=colour, alpha=0.2, lw=0)
    look = "o-" if len(grid) <= 12 else "-"
    (line,) = ax.plot(grid, heights.mean(0), look, c=colour, lw=1.2, ms=3)
    return line


def _smoothed(values: Column, window: int) -> Column:
    """Return the mean of the readings around each. The window narrows towards the ends."""
    at = np.arange(len(values))
    reach = np.minimum(window // 2, np.minimum(at, at[::-1]))
    sums = np.append(0, np.cumsum(values))
    means: Column = (sums[at + reach + 1] - sums[at - reach]) / (2 * reach + 1)
    return means if window > 1 else values
