"""The matrix of one comparison, and its verdict in words."""

from collections import Counter
from collections.abc import Sequence

from knobsweep.analysis.report.document import Block, Bullets, Column, Paragraph, Tone, table
from knobsweep.analysis.report.labels import labelled_rows
from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.analysis.verdict.intervals import Ratio
from knobsweep.analysis.verdict.rows import Row
from knobsweep.analysis.verdict.wording import UNKNOWN, counted, factor, listed, number, percent

_TONES: dict[str, Tone] = {"faster": "good", "baseline": "good", "inconclusive": "unsure"}
_MEMORY_TITLES = {"unspecified": "memory", "device": "device", "host": "host RAM"}


def speedup_cell(speedup: Ratio | None) -> str:
    return f"{factor(speedup.value)}×" if speedup else UNKNOWN


def interval_cell(speedup: Ratio | None) -> str:
    if speedup is None or speedup.low is None or speedup.high is None:
        return ""
    return f"{factor(speedup.low)}–{factor(speedup.high)}"


def ratio_columns(title: str, ratios: Sequence[Ratio | None], confidence: float) -> list[Column]:
    return [
        Column(title, [speedup_cell(ratio) for ratio in ratios]),
        Column(f"{percent(confidence)}\ninterval", [interval_cell(ratio) for ratio in ratios]),
    ]


def marks(comparison: Comparison) -> list[str]:
    """For each row: baseline, best, tied, rejected, doubtful, unranked or nothing."""
    verdict = comparison.verdict
    ties = set(verdict.ties if verdict.kind == "faster" else ())

    def mark(row: Row) -> str:
        if row.name == verdict.best:
            return "baseline, best" if row.is_baseline else "best"
        if row.is_baseline:
            return "baseline"
        if row.standing != "eligible":
            return row.standing
        return "tied" if row.name in ties else ""

    return [mark(row) for row in comparison.configurations]


def lone_blocks(comparisons: Sequence[Comparison]) -> list[Block]:
    """One table for comparisons of one measure that hold a single configuration each."""
    labels, rows = zip(*labelled_rows(comparisons), strict=True)
    first = comparisons[0]
    shown = table(
        Column("", list(labels), is_text=True),
        _rate_column(first, rows),
        _quality_column(rows),
        _memory_column(rows, _prefix(first)),
        Column("status", [row.status for row in rows], is_text=True),
    )
    return [shown, Paragraph(_key(first, rows), "quiet")]


def matrix_blocks(comparison: Comparison) -> list[Block]:
    rows, marked, prefix = comparison.configurations, marks(comparison), _prefix(comparison)
    columns = [
        Column("configuration", [row.name for row in rows], is_text=True),
        _rate_column(comparison, rows),
    ]
    if len(rows) > 1:
        ratios = [row.speedup for row in rows]
        speedups, intervals = ratio_columns(
            f"{prefix}speed-up", ratios, comparison.rules.confidence
        )
        if rows[0].is_baseline:
            intervals.cells[0] = ""
        columns += [speedups, intervals]
    columns += [_quality_column(rows), _memory_column(rows, prefix)]
    counts = [len(row.ok_trials) for row in rows]
    if len(set(counts) - {0}) > 1:
        columns.append(Column("trials", [str(count) for count in counts]))
    statuses = [_status(row, mark, len(rows)) for row, mark in zip(rows, marked, strict=True)]
    tones: dict[int, Tone] = {
        index: "good" if mark.endswith("best") else "bad"
        for index, mark in enumerate(marked)
        if mark.endswith(("best", "rejected"))
    }
    shown = table(*columns, Column("status", statuses, is_text=True), tones=tones)
    return [shown, Paragraph(_key(comparison, rows), "quiet")]


def verdict_blocks(comparison: Comparison) -> list[Block]:
    verdict = comparison.verdict
    if len(comparison.configurations) == 1 and comparison.baseline:
        return []
    remarks = _remarks(comparison)
    headline = Paragraph(f"Verdict: {verdict.kind}. {verdict.reason}", _TONES[verdict.kind])
    return [headline, Bullets(remarks)] if remarks else [headline]


def _prefix(comparison: Comparison) -> str:
    return "predicted\n" if comparison.predicted else ""


def _rate_column(comparison: Comparison, rows: Sequence[Row]) -> Column:
    spreads = ["" if row.spread is None else f"±{row.spread:.1%}" for row in rows]
    width = max(map(len, spreads))
    cells = [
        f"{number(row.value)} {spread:>{width}}" if width else number(row.value)
        for row, spread in zip(rows, spreads, strict=True)
    ]
    return Column(_prefix(comparison) + comparison.measure.label.replace(" per ", "\nper "), cells)


def _status(row: Row, mark: str, row_count: int) -> str:
    if row.status == "ok":
        return mark if mark and row_count > 1 else "ok"
    return f"{row.status}, baseline" if row.is_baseline and row_count > 1 else row.status


def _quality_column(rows: Sequence[Row]) -> Column:
    checks = [row.quality for row in rows]
    usual = Counter((check.name, check.where) for check in checks if check).most_common(1)
    name, where = usual[0][0] if usual else ("quality", "")
    cells = [
        f"{check.value:.4f}{'' if (check.name, check.where) == (name, where) else '*'}"
        if check
        else UNKNOWN
        for check in checks
    ]
    return Column(name, cells)


def _memory_column(rows: Sequence[Row], prefix: str) -> Column:
    kinds = {row.memory.kind for row in rows if row.memory}
    cells = [
        f"{row.memory.peak_mib:,.0f}{f' {row.memory.kind}' if len(kinds) > 1 else ''}"
        if row.memory
        else UNKNOWN
        for row in rows
    ]
    kind = next(iter(kinds)) if len(kinds) == 1 else "unspecified"
    return Column(f"{prefix}peak MiB\n{_MEMORY_TITLES.get(kind, kind)}", cells)


def _key(comparison: Comparison, rows: Sequence[Row]) -> str:
    """How to read the table, for someone who has read nothing else."""
    measure, repeats = comparison.measure, max(len(row.ok_trials) for row in rows)
    if not repeats:
        return ""
    what = f"{measure.label}, {measure.better} is better"
    if comparison.predicted:
        return f"{what}: from a model of the hardware; nothing ran on it."
    how = (
        f"mean of {counted(repeats, 'trial')} ± standard deviation" if repeats > 1 else "one trial"
    )
    sentences = [f"{what}: {how}."] if any(row.value for row in rows) else []
    checks = [(row.name, row.quality) for row in rows if row.quality]
    if checks:
        (name, where), _ = Counter((one.name, one.where) for _, one in checks).most_common(1)[0]
        sentences.append(f"{name}, {checks[0][1].better} is better: at {where}.")
        others = [
            f"{row_name} at {one.where}" if one.name == name else f"{row_name} has {one.name}"
            for row_name, one in checks
            if (one.name, one.where) != (name, where)
        ]
        if others:
            sentences.append(f"* But {listed(others)}.")
    return " ".join(sentences)


def _remarks(comparison: Comparison) -> list[str]:
    verdict, front, rules = comparison.verdict, comparison.front, comparison.rules
    remarks = []
    if verdict.kind == "faster" and front:
        remarks.append(_quality_remark(front, rules.quality_tolerance))
        if front.memory and front.memory.is_limited and rules.memory_limit_mib:
            remarks.append(f"It fits the memory limit of {rules.memory_limit_mib:,.0f} MiB.")
        elif rules.memory_limit_mib:
            remarks.append("Its memory on the device is unknown, so the limit was not checked.")
        if floor := rules.min_tokens_per_s:
            remarks.append(
                f"It clears the floor of {number(floor)} tokens/s."
                if front.tokens_per_s
                else "It has no token rate, so the floor was not checked."
            )
    if front and verdict.ties:
        remarks.append(f"Too close to tell from {front.name}: {listed(verdict.ties)}.")
    elif front and front.speedup and front.speedup.low is None:
        fastest = "Predicted fastest" if comparison.predicted else "Fastest so far"
        remarks.append(f"{fastest}: {front.name}, at {speedup_cell(front.speedup)}.")
    to_beat = front.speedup.value if front and front.speedup else 1.0
    passed_over = [
        f"{row.name} ({speedup_cell(row.speedup)}) is faster, but {'; '.join(row.reasons)}."
        for row in comparison.configurations
        if row.reasons and row.speedup and row.speedup.value > to_beat and not row.is_baseline
    ]
    remarks += passed_over
    if verdict.repeats_needed:
        remarks.append(
            f"About {verdict.repeats_needed} repeats in all should settle it: "
            f"`knobsweep resume DIR --repeats {verdict.repeats_needed}`."
            if any(trial.start for row in comparison.configurations for trial in row.trials)
            else f"About {verdict.repeats_needed} runs of each should settle it."
        )
    return remarks


def _quality_remark(best: Row, tolerance: float) -> str:
    check = best.quality
    if check is None:
        return "Quality was not checked: the logs give none at the quality step."
    if check.worse_by is None:
        return f"Quality was not checked: no {check.name} of the baseline's is at equal tokens."
    way = "worse than" if check.worse_by > 0 else "better than"
    change = f"{abs(check.worse_by):.2%} {way}" if round(check.worse_by, 4) else "the same as"
    remark = f"Its {check.name} at {check.where} is {change} the baseline's"
    remark += f" (tolerance {percent(tolerance)})."
    if check.worse_by_at_most is not None and check.worse_by_at_most > tolerance:
        remark += f" Seed noise leaves room for up to {check.worse_by_at_most:.1%} worse."
    if check.axis != "tokens":
        remark += f" Token counts are unknown, so this is at equal {check.axis}."
    return remark
