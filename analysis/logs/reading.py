"""Puts together what a log says of one run: its summary and its series."""

from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from knobsweep.analysis.logs.fields import MEMORY_KINDS, SPEEDS, field_of
from knobsweep.analysis.logs.quality import Metric, ranked_metrics
from knobsweep.analysis.logs.run import Run
from knobsweep.analysis.logs.series import Column, StepSeries
from knobsweep.analysis.logs.speeds import Measure, Speeds, derive_speeds
from knobsweep.analysis.logs.steady import Warmup, tidy
from knobsweep.analysis.logs.table import Rows
from knobsweep.analysis.summary import LogOptions, Summary


@dataclass(frozen=True)
class LogReading:
    summary: Summary
    steps: StepSeries
    # How the log was read, as lines of text.
    explanation: list[str] = field(default_factory=list)


def speeds_of(run: Run, rows: Rows, options: LogOptions, has_step_numbers: bool) -> Speeds:
    if has_step_numbers:
        return derive_speeds(rows, run.settings, options.tokens_per_step)
    # Records are then an unknown number of steps apart, so totals give only tokens ÷ time.
    per_step = {name: rows[name] for name in rows.keys() & {"step", *SPEEDS}}
    totals = {name: rows[name] for name in rows.keys() & {"step", "tokens", "elapsed"}}
    speeds = derive_speeds(per_step, run.settings, options.tokens_per_step)
    rate = speeds.tokens_per_s or derive_speeds(totals, {}, None).tokens_per_s
    return replace(speeds, tokens_per_s=rate, tokens=None)


def peak_memory_column(run: Run) -> str | None:
    return next((name for name in MEMORY_KINDS if name in run.peaks_mib), None)


def measure(run: Run, rows: Rows, options: LogOptions, has_step_numbers: bool) -> LogReading:
    """Everything but the status."""
    speeds = speeds_of(run, rows, options, has_step_numbers)
    metrics = ranked_metrics(rows, speeds.tokens) if has_step_numbers else []
    # A single closing evaluation cannot be compared at equal tokens.
    curve = next((metric for metric in metrics if len(metric.steps) > 1), None)
    curve = curve or next(iter(metrics), None)
    has_reached = not run.divergence or options.quality_step < run.divergence[1]
    at_step = (metric.at(options.quality_step) for metric in metrics if has_reached)
    memory = peak_memory_column(run)
    steps, last_step = run.steps, run.last_step
    if not steps and len(rows["step"]) > 1:
        # A trainer that prints only its evaluations.
        steps, last_step = len(rows["step"]), rows["step"][-1]
    rates = _rates(run, rows, speeds, options)
    summary = msgspec.structs.replace(
        rates,
        steps=steps,
        first_step=int(run.first_step) if run.steps and has_step_numbers else None,
        last_step=int(last_step) if steps and has_step_numbers else None,
        first_steady_step=rates.first_steady_step if has_step_numbers else None,
        peak_memory_mib=tidy(run.peaks_mib[memory]) if memory else None,
        peak_memory_kind=MEMORY_KINDS[memory] if memory else None,
        quality=next(filter(None, at_step), None),
        final_quality=metrics[0].at(metrics[0].steps[-1])
        if metrics and not run.divergence
        else None,
        quality_curve=curve.curve() if curve else None,
        warnings=[*rates.warnings, *_warnings(run, rows, metrics, has_step_numbers)],
    )
    sources = {
        "tokens/s": speeds.tokens_per_s,
        "samples/s": speeds.samples_per_s,
        "step time": speeds.step_time_s,
        "tokens a step": speeds.tokens_per_step,
    }
    explanation = [f"{name}: {found.source}" for name, found in sources.items() if found]
    explanation += [f"peak memory: the largest {memory}"] if memory else []
    series = _series(rows, speeds, curve, memory) if has_step_numbers else StepSeries()
    return LogReading(summary, series, explanation)


def _rates(run: Run, rows: Rows, speeds: Speeds, options: LogOptions) -> Summary:
    first_step = run.first_step if run.steps else rows["step"].min(initial=np.inf)
    warmup = Warmup(rows["step"], first_step, options.warmup_steps)
    tokens = warmup.rate(speeds.tokens_per_s, speeds.tokens_per_step)
    samples = warmup.rate(speeds.samples_per_s)
    step_time = warmup.amount(speeds.step_time_s)
    per_step = warmup.amount(speeds.tokens_per_step)
    main = tokens or samples or step_time
    if not main:
        return _whole_run_means(run, per_step.median if per_step else None, speeds.warnings)
    return Summary(
        status="ok",
        tokens_per_s=tokens.median if tokens else None,
        sustained_tokens_per_s=tokens.sustained if tokens else None,
        throughput_scope=speeds.scope if tokens or samples else None,
        samples_per_s=samples.median if samples else None,
        sustained_samples_per_s=samples.sustained if samples else None,
        step_time_s=step_time.median if step_time else None,
        sustained_step_time_s=step_time.sustained if step_time else None,
        tokens_per_step=per_step.median if per_step else None,
        first_steady_step=main.first_step,
        warnings=main.warnings,
    )


def _whole_run_means(run: Run, tokens_per_step: float | None, warnings: list[str]) -> Summary:
    """Where no step is timed, the trainer's own average stands in for the sustained figure."""
    steps_per_s = run.latest.get("mean_steps_per_s")
    step_time_s = run.latest.get("mean_step_time") or (
        tidy(1 / steps_per_s) if steps_per_s else None
    )
    derived = tidy(tokens_per_step / step_time_s) if tokens_per_step and step_time_s else None
    tokens_per_s = run.latest.get("mean_tokens_per_s") or derived
    samples_per_s = run.latest.get("mean_samples_per_s") or None
    if tokens_per_s or samples_per_s or step_time_s:
        warnings = [
            *warnings,
            "The log times no single step, so the sustained figures are the trainer's own "
            "average, which may include warm-up and evaluation.",
        ]
    elif run.steps and not warnings:
        warnings = [
            "The log shows no rate and no step time. If it prints one, name its key in a format, "
            "as in `keys: {tokens_per_s: throughput}`."
        ]
    return Summary(
        status="ok",
        sustained_tokens_per_s=tokens_per_s,
        sustained_samples_per_s=samples_per_s,
        sustained_step_time_s=step_time_s,
        throughput_scope="job" if tokens_per_s or samples_per_s else None,
        tokens_per_step=tokens_per_step,
        warnings=warnings,
    )


def _warnings(run: Run, rows: Rows, metrics: list[Metric], has_step_numbers: bool) -> list[str]:
    warnings = []
    if not has_step_numbers:
        warnings.append(
            "The log prints no step numbers: each record counts as one step, also for the "
            "warm-up, and there is no quality at a step."
        )
    if run.went_back:
        warnings.append(
            "The steps go back from {:.0f} to {:.0f}. A repeated step counts once, as first "
            "printed.".format(*run.went_back)
        )
    if run.table.kept_share < 1:
        warnings.append(
            f"The run is long, so rates and curves rest on an even sample of 1 step in "
            f"{1 / run.table.kept_share:.0f}. Steps, peak memory and status cover every line."
        )
    sets = sum(field_of(name) == "other_val_loss" for name in rows)
    if sets > 1 and metrics and field_of(metrics[0].column) == "other_val_loss":
        warnings.append(
            f"The log has {sets} held-out losses, and the quality is {metrics[0].name}. "
            "Choose another in a format: `keys: {val_loss: NAME}`."
        )
    return warnings


def _series(rows: Rows, speeds: Speeds, quality: Metric | None, memory: str | None) -> StepSeries:
    unknown = np.broadcast_to(np.nan, len(rows["step"]))

    def logged(name: str | None) -> Column:
        return np.where(np.isinf(rows[name]), np.nan, rows[name]) if name in rows else unknown

    def derived(found: Measure | None) -> Column:
        return found.values if found else unknown

    return StepSeries(
        step=rows["step"],
        tokens=unknown if speeds.tokens is None else speeds.tokens,
        step_time_s=derived(speeds.step_time_s),
        tokens_per_s=derived(speeds.tokens_per_s),
        samples_per_s=derived(speeds.samples_per_s),
        loss=logged("loss"),
        quality=logged(quality.column if quality else None),
        memory_mib=logged(memory),
    )
