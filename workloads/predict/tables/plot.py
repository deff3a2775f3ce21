"""Predicted against measured time."""

import itertools
from pathlib import Path

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from knobsweep.base.errors import UserError
from knobsweep.workloads.predict.tables.comparison import Outcome, errors_by_group

_BAND = 0.2


def plot_outcomes(outcomes: list[Outcome], path: Path) -> None:
    points = [
        (outcome.group_label, outcome.is_suspect, outcome.measured_s, outcome.predicted_s)
        for outcome in outcomes
        if outcome.measured_s and outcome.predicted_s
    ]
    if not points:
        raise UserError("No row has a measurement, so there is nothing to plot. Drop --plot.")
    figure = Figure(figsize=(7, 7), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise UserError(f"Cannot draw {path}: end its name in .png, .svg or .pdf.")
    axes = figure.add_subplot(xscale="log", yscale="log", aspect="equal")
    seconds = [time_s for point in points for time_s in point[2:]]
    ends = [min(seconds) / 1.5, max(seconds) * 1.5]
    low, high = ([end * (1 + sign * _BAND) for end in ends] for sign in (-1, 1))
    handles: list[Artist] = [axes.fill_between(ends, low, high, color="0.9")]
    labels = [f"within {_BAND:.0%}"]
    axes.plot(ends, ends, color="0.4", linewidth=0.8)
    styles = zip(itertools.cycle(range(10)), itertools.cycle("os^Dv<>"))
    for (group, errors), (shade, marker) in zip(
        errors_by_group(outcomes).items(), styles, strict=False
    ):
        x, y = zip(*(point[2:] for point in points if point[:2] == (group, False)), strict=True)
        color = colormaps["tab10"](shade)
        handles.append(axes.scatter(x, y, s=18, color=color, marker=marker, alpha=0.75))
        labels.append(f"{group}: {errors.mean_absolute:.1%} mean error")
    if suspects := [point[2:] for point in points if point[1]]:
        x, y = zip(*suspects, strict=True)
        handles.append(axes.scatter(x, y, s=24, color="0.3", marker="x"))
        labels.append("suspect, not counted")
    axes.set(xlim=ends, ylim=ends, xlabel="Measured time (s)", ylabel="Predicted time (s)")
    # Labels are set afterwards: a group's name is text, whatever it starts with or holds.
    legend = axes.legend(handles, ["-"] * len(handles), loc="upper left")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
