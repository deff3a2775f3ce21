"""A summary as text for the terminal."""

import textwrap

from knobsweep.analysis.sources.logs.parse.text import printable
from knobsweep.base.sweep.summary import ClockKind, Quality, Summary

_LABEL_WIDTH = 14
_WIDTH = 100
_DISAGREEMENT = 0.05
_CLOCKS: dict[ClockKind, str] = {
    "inside": "a clock inside the trainer",
    "arrival": "when the lines arrived",
    "timestamps": "the log's timestamps",
}
# The probe has dozens, which the JSON and the page show.
_UNLISTED_FACTS = ("probe.", "option.")


def summary_text(
    name: str, summary: Summary, quality_step: int | None, explanation: list[str]
) -> str:
    """What `knobsweep summarize` prints for one log. A short try has no `quality_step`."""
    rows = [("status", summary.status + (f": {summary.reason}" if summary.reason else ""))]
    if summary.format:
        rows.append(("format", summary.format))
    if summary.steps or summary.final_quality:
        rows += _measurements(summary, quality_step)
    for case in summary.cases:
        value = case.status if case.value is None else f"{_figure(case.value)} {case.unit}"
        place = "" if case.x is None else f" at {case.x_name or 'x'} = {case.x:g}"
        rows.append(("case", f"{case.name}{place}, {case.metric}: {value}"))
    facts = [f"{k}={v}" for k, v in summary.facts.items() if not k.startswith(_UNLISTED_FACTS)]
    rows += [("facts", ", ".join(facts))] if facts else []
    rows += [("warning", warning) for warning in summary.warnings]
    run = f" (run {summary.run} of {summary.runs})" if summary.runs > 1 else ""
    lines = [_safe(name) + run, *(_row(label, text) for label, text in rows)]
    heading = "lines that might be steps" if summary.status == "no_metrics" else "last lines"
    for title, listed in ((heading, summary.last_lines), ("how it was read", explanation)):
        lines += [f"  {title}:", *(f"    {line}" for line in listed)] if listed else []
    return "\n".join(lines)


def _measurements(summary: Summary, quality_step: int | None) -> list[tuple[str, str]]:
    unit = summary.step_unit
    steps = f"{summary.steps:,} logged"
    if summary.last_step is not None:
        steps += f", the last is {summary.last_step:,}"
        steps += f" of {summary.total_steps:,}" if summary.total_steps else ""
        steps += " (counted in samples)" if unit == "sample" else ""
    if summary.first_steady_step is not None:
        steps += f"; rates are from {unit} {summary.first_steady_step:,} on"
    tokens = _two_figures(summary.tokens_per_s, summary.sustained_tokens_per_s)
    samples = _two_figures(summary.samples_per_s, summary.sustained_samples_per_s)
    step_time = _two_figures(summary.step_time_s, summary.sustained_step_time_s, " s")
    scope = "; for one device, not the whole job" * (summary.throughput_scope == "device")
    if tokens:
        tokens += scope
    elif samples:
        samples += scope
    elif step_time:
        tokens = "n/a" + " (give --tokens-per-step, or --samples-per-step)" * (
            quality_step is not None
        )
    apart = {
        "start-up": summary.startup_s,
        "evaluation": summary.evaluation_s,
        "checkpoints": summary.checkpoint_s,
    }
    memory = "n/a" if summary.peak_memory_mib is None else f"{summary.peak_memory_mib:,.0f} MiB"
    if summary.peak_memory_kind not in (None, "unspecified"):
        memory += f" ({summary.peak_memory_kind})"
    final = summary.final_quality
    rows = [
        ("epochs" if unit == "epoch" else "steps", steps),
        ("tokens/s", tokens or ("" if samples else "n/a")),
        ("samples/s", samples),
        ("epoch time" if unit == "epoch" else "step time", step_time),
        ("timed by", _CLOCKS[summary.clock] if summary.clock else ""),
        ("not counted", ", ".join(f"{name} {_figure(s)} s" for name, s in apart.items() if s)),
        ("peak memory", memory),
        (
            "quality",
            _quality(summary.quality, unit)
            if summary.quality
            else ("" if quality_step is None else f"n/a at {unit} {quality_step:,}"),
        ),
        ("last quality", _quality(final, unit) if final and final != summary.quality else ""),
    ]
    return [(label, text) for label, text in rows if text]


def _two_figures(median: float | None, sustained: float | None, unit: str = "") -> str:
    named = {"median": median, "sustained": sustained}
    text = ", ".join(f"{_figure(value)}{unit} {name}" for name, value in named.items() if value)
    if median and sustained and abs(sustained / median - 1) > _DISAGREEMENT:
        text += " (they disagree: the steps are uneven)"
    return text


def _quality(quality: Quality, unit: str) -> str:
    marks = [
        "held out" if quality.held_out else "on training data",
        *(["interpolated"] if quality.interpolated else []),
    ]
    return f"{quality.name} {quality.value:.4f} at {unit} {quality.step:,} ({', '.join(marks)})"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _row(label: str, text: str) -> str:
    start = f"  {label:<{_LABEL_WIDTH}}"
    return textwrap.fill(
        _safe(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _safe(text: str) -> str:
    return printable(text.replace("\n", " ").encode(errors="replace"), width=2000)
