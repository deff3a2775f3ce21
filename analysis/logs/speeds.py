"""Each step's time, tokens and rates: as logged, or derived from what the log does say."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from knobsweep.analysis.logs.series import Column
from knobsweep.analysis.logs.table import Rows

# A mean printed to a few digits gives a usable clock only over long stretches.
_STRETCHES_OF_A_MEAN = 20
_LONGEST_STEP_S = 86_400


@dataclass(frozen=True)
class Measure:
    """A value for each row, NaN where unknown."""

    values: Column
    # How many steps, up to the row's own, each value covers.
    spans: Column
    # How it was obtained, for `--explain`.
    source: str


@dataclass
class Speeds:
    step_time_s: Measure | None = None
    tokens_per_s: Measure | None = None
    samples_per_s: Measure | None = None
    scope: Literal["job", "device"] = "job"
    # These two are for the whole job.
    tokens_per_step: Measure | None = None
    tokens: Column | None = None
    warnings: list[str] = field(default_factory=list)


def derive_speeds(rows: Rows, settings: dict[str, float], tokens_per_step: float | None) -> Speeds:
    """`settings` come from the log's header, and `tokens_per_step` from the user."""
    step, speeds = rows["step"], Speeds()

    def logged(name: str) -> Measure | None:
        values = rows.get(name, np.full(len(step), settings.get(name, np.nan)))
        return _measure(values, f"the log's {name}")

    counts_up = "tokens" in rows and _counts_up(rows["tokens"])
    if "mean_tokens_per_s" in rows and "tokens_per_step" in settings:
        rows = {"mean_step_time": settings["tokens_per_step"] / rows["mean_tokens_per_s"]} | rows
    step_time = _step_time(rows, speeds.warnings)
    per_step = (
        (_per_step(step, rows["tokens"], "tokens") if counts_up else None)
        or logged("tokens_per_step")
        or _product(logged("samples_per_step"), logged("sequence_length"))
        or (logged("tokens") if not counts_up and _given(rows.get("tokens")) > 1 else None)
        or _product(logged("tokens_per_s"), step_time)
        or _measure(np.full(len(step), tokens_per_step or np.nan), "the tokens_per_step option")
    )
    rate = logged("tokens_per_s")
    if not rate and (rate := logged("device_tokens_per_s")):
        speeds.scope = "device"
    rate = (
        rate
        or _quotient(_filled(step, per_step), step_time)
        or _product(logged("samples_per_s"), logged("sequence_length"))
    )
    speeds.tokens_per_s, speeds.tokens_per_step = rate, per_step
    speeds.samples_per_s = logged("samples_per_s") or _quotient(
        logged("samples_per_step"), step_time
    )
    speeds.step_time_s = (
        step_time
        or _quotient(_filled(step, per_step), rate if speeds.scope == "job" else None)
        or _quotient(logged("samples_per_step"), speeds.samples_per_s)
    )
    speeds.tokens = _tokens_seen(
        step, _filled(step, per_step), rows["tokens"] if counts_up else None
    )
    return speeds


def _step_time(rows: Rows, warnings: list[str]) -> Measure | None:
    step, absent = rows["step"], np.full(len(rows["step"]), np.nan)
    # A progress bar switches between s/it and it/s.
    inverse = 1 / rows.get("steps_per_s", absent)
    direct = rows.get("step_time", absent)
    name = "step_time" if "step_time" in rows else "steps_per_s"
    found = _measure(np.where(np.isnan(direct), inverse, direct), f"the log's {name}")
    if not found and "elapsed" in rows:
        found = _per_step(step, rows["elapsed"], "elapsed")
    if not found and "time" in rows:
        found = _from_bare_time(step, rows["time"], warnings)
    if not found and "mean_step_time" in rows:
        found = _from_mean(step, rows["mean_step_time"])
    return found


def _from_bare_time(step: Column, time_s: Column, warnings: list[str]) -> Measure | None:
    """A key such as `time` is a clock if it counts up, and a step's time if every step has one."""
    if _given(time_s) < 3:
        return None
    if _counts_up(time_s):
        return _per_step(step, time_s, "time")
    given = ~np.isnan(time_s)
    changes = np.diff(time_s[given])
    if time_s[given].max() > _LONGEST_STEP_S or (changes.min() == 0 < changes.max()):
        return None  # A clock that ticked too rarely.
    if np.diff(step[given]).min() == 1:
        return _measure(time_s, "the log's time, which every step prints")
    warnings.append(
        "The logged time may be for one step or for all since the line before, so it is not used. "
        "If it is for one step, say so in a format: `keys: {step_time: time}`."
    )
    return None


def _from_mean(step: Column, mean_s: Column) -> Measure | None:
    given = np.flatnonzero(~np.isnan(mean_s))
    # A resumed run's mean starts at a step that the log does not state.
    if len(given) < 3 or step[given[0]] > 20 * np.diff(step[given]).max():
        return None
    chosen = given[np.linspace(0, len(given) - 1, _STRETCHES_OF_A_MEAN + 1).astype(int)]
    elapsed_s = np.full(len(step), np.nan)
    elapsed_s[chosen] = mean_s[chosen] * step[chosen]
    return _per_step(step, elapsed_s, "mean_step_time × step")


def _per_step(step: Column, total: Column, name: str) -> Measure | None:
    """How fast a running total grows. A coarse total counts where it ticks, a reset not at all."""
    given = np.flatnonzero(~np.isnan(total))
    given = given[np.diff(total[given], prepend=np.nan) != 0]
    values, spans = np.full(len(step), np.nan), np.ones(len(step))
    spans[given[1:]] = np.diff(step[given])
    values[given[1:]] = np.diff(total[given]) / spans[given[1:]]
    return _measure(values, f"differences of the log's {name}", spans)


def _tokens_seen(step: Column, per_step: Measure | None, logged: Column | None) -> Column | None:
    if per_step is None:
        return None
    counted = np.cumsum(per_step.values * np.diff(step, prepend=0))
    if logged is None:
        return counted
    given = ~np.isnan(logged)
    return np.where(
        given, logged, counted + np.interp(step, step[given], (logged - counted)[given])
    )


def _counts_up(values: Column) -> bool:
    changes = np.diff(values[~np.isnan(values)])
    rises, falls = (changes > 0).sum(), (changes < 0).sum()
    # A restart may set a counter back, and a coarse one stands still for some steps.
    return bool(rises > 10 * falls and rises >= min(3, len(changes)) and rises * 50 > len(changes))


def _given(values: Column | None) -> int:
    return 0 if values is None else int((~np.isnan(values)).sum())


def _measure(values: Column, source: str, spans: Column | None = None) -> Measure | None:
    is_known = np.isfinite(values) & (values > 0)
    if not is_known.any():
        return None
    spans = np.broadcast_to(1.0, len(values)) if spans is None else spans
    return Measure(values if is_known.all() else np.where(is_known, values, np.nan), spans, source)


def _filled(step: Column, measure: Measure | None) -> Measure | None:
    """Each gap takes the next value, which covers it, or the last."""
    if measure is None:
        return None
    given = np.flatnonzero(~np.isnan(measure.values))
    following = given[np.minimum(given.searchsorted(np.arange(len(step))), len(given) - 1)]
    return replace(measure, values=measure.values[following], spans=np.broadcast_to(1.0, len(step)))


def _product(left: Measure | None, right: Measure | None) -> Measure | None:
    if not (left and right):
        return None
    spans = np.maximum(left.spans, right.spans)
    return _measure(left.values * right.values, f"{left.source} × {right.source}", spans)


def _quotient(top: Measure | None, bottom: Measure | None) -> Measure | None:
    if not (top and bottom):
        return None
    return _measure(top.values / bottom.values, f"{top.source} ÷ {bottom.source}", bottom.spans)
