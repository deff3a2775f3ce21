"""Predictions, rankings and errors as text."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from knobsweep.base.errors import UserError
from knobsweep.workloads.predict.estimate import LABELS, Estimate
from knobsweep.workloads.predict.job import Job
from knobsweep.workloads.predict.kernels import GIB
from knobsweep.workloads.predict.llm.search import SEARCHED, Ranking
from knobsweep.workloads.predict.tables.comparison import Outcome, errors_by_group
from knobsweep.workloads.predict.tables.reader import printable

_TITLES = {
    "gemm": "GEMM",
    "lstm": "LSTM training step",
    "training": "LLM training step",
    "inference": "LLM inference batch",
}
_BACKENDS = {"analytical": "the analytical model", "astra": "ASTRA-sim timing the collectives"}


def plain_number(value: float) -> str:
    """Five figures, with no exponent or separator to trip a script that reads the line."""
    if isinstance(value, int) or value == 0:
        return str(round(value))
    exponent = int(f"{value:e}".partition("e")[2])
    return f"{value:.{max(0, 4 - exponent)}f}"


def estimate_text(estimate: Estimate, backend: str) -> str:
    lines = [f"{_TITLES[estimate.mode]}, predicted with {_BACKENDS[backend]}"]
    for key, value in estimate.all_figures().items():
        if value is not None:
            lines.append(f"{LABELS[key].text}: {plain_number(value)} {LABELS[key].unit}".rstrip())
    lines += ["", "Where the time goes"]
    for cause, seconds in estimate.phases.items():
        # A GEMM's few parts are its result, so even those that are 0 are shown.
        if seconds or estimate.mode == "gemm":
            name, share = cause[0].upper() + cause[1:], seconds / estimate.total_s
            lines.append(f"  {name} time: {plain_number(seconds)} s ({share:.1%})")
    return "\n".join(lines)


def ranking_rows(job: Job, ranking: Ranking, top: int) -> list[dict[str, Any]]:
    """The fastest `top` layouts, or all for 0: the knobs, and the whole prediction."""
    if not ranking.fitting:
        raise UserError(
            f"None of the {ranking.too_large:,} valid layouts fits: the smallest needs "
            f"{ranking.least_memory_bytes / GIB:,.1f} GiB on a device. Use more GPUs."
        )
    return [
        {
            "rank": rank,
            "knobs": {knob: getattr(candidate.layout, knob) for knob in SEARCHED},
            **dataclasses.replace(job, layout=candidate.layout).predict().as_json(),
        }
        for rank, candidate in enumerate(ranking.fitting[: top or None], start=1)
    ]


def ranking_text(ranking: Ranking, rows: list[dict[str, Any]]) -> str:
    best = rows[0]
    header = ["", "dp", "tp", "pp", "cp", "ep", "micro", "schedule", "chunks", "sp", "zero"]
    header += ["recompute", "step s", "tokens/s", "MFU", "GiB"]
    cells = [
        [
            *map(_as_typed, (row["rank"], *row["knobs"].values())),
            plain_number(row["total_time_s"]),
            f"{row['tokens_per_s']:,.0f}",
            f"{row['mfu_percent']:.1f}%",
            f"{row['memory_gib']:.1f}",
        ]
        for row in rows
    ]
    overrides = " ".join(f"knobs.{k}={_as_typed(value)}" for k, value in best["knobs"].items())
    return (
        f"Predicted for {best['gpus']:,} GPUs and a batch of {best['batch_size']:,}: "
        f"{len(ranking.fitting):,} layouts fit, and {ranking.too_large:,} do not.\n\n"
        f"{_table([header, *cells])}\n\nThe first, as overrides:\n  {overrides}"
    )


def outcomes_text(outcomes: list[Outcome]) -> str:
    """The errors by group, and the predictions for rows that have no measurement."""
    parts = []
    if groups := errors_by_group(outcomes):
        rows = [
            [group, str(count), f"{mean:.1%}", f"{median:.1%}", f"{worst:.1%}", f"{bias:+.1%}"]
            for group, (count, mean, median, worst, bias) in groups.items()
        ]
        parts.append("Absolute error of the predicted time. A bias above 0 means too slow.")
        parts.append(_table([["group", "rows", "mean", "median", "worst", "bias"], *rows]))
    if suspects := sum(outcome.is_suspect for outcome in outcomes):
        parts.append(f"Rows left out as suspect: {suspects}.")
    if unmeasured := [one for one in outcomes if one.predicted_s and one.error is None]:
        rows = [[printable(one.id), plain_number(one.predicted_s or 0)] for one in unmeasured]
        parts.append(_table([["id", "predicted s"], *rows]))
    return "\n\n".join(parts)


def _as_typed(value: object) -> str:
    return str(value).lower()


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Names on the left, figures on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
