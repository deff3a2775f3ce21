"""Works out what the times that a trainer printed are of."""

from dataclasses import replace
from typing import Literal

import numpy as np

from knobsweep.analysis.sources.events import Pauses, Printed
from knobsweep.analysis.sources.logs.parse.rows import Rows, column_of
from knobsweep.analysis.sources.paused import paused_time
from knobsweep.analysis.sources.step_values import (
    Column,
    StepValues,
    counts_up,
    growth,
    known_rows,
    last_digit,
    positive,
)

# A mean printed to a few digits gives a usable clock only over long stretches.
_STRETCHES_OF_A_MEAN = 20
_LONGEST_STEP_S = 86_400
_SHORTEST_STEP_S = 1e-3
_LONGEST_CREEP_S = 10
# A clock may start as long before the first step as this many steps take.
_STEPS_OF_A_START = 100
_EPOCHS_OF_A_START = 2
# A smaller excess in a window with an evaluation may be an ordinary slow step.
_SMALLEST_PAUSE_SHARE = 0.2
# A clock that starts anew falls below this share of its last reading.
_SMALLEST_DIP = 0.75
_MAX_ERROR_OF_A_MEAN = 0.005
_BareTime = Literal["running", "step", "step_or_running", "step_or_window", "neither"]
_REFUSALS: dict[_BareTime, str] = {
    "step_or_running": "The logged time rises so little that it may be a step's time or a clock, "
    "so it is not used. Say which in a format: `keys: {step_time: time}` or "
    "`keys: {elapsed: time}`.",
    "step_or_window": "The logged time may be for one step or for all since the line before, so it "
    "is not used. If it is for one step, say so in a format: `keys: {step_time: time}`.",
}


def printed_times(
    rows: Rows, digits: dict[str, float], pauses: Pauses, counts_epochs: bool
) -> Printed:
    step, refusals = rows["step"], list[str]()
    if "elapsed" in rows and _wavers(rows["elapsed"]):
        rows, digits = dict(rows), {"time": digits.get("elapsed", 0)} | digits
        rows.setdefault("time", rows.pop("elapsed"))

    def digit_s(name: str) -> float:
        return last_digit(rows[name], digits.get(name, 0)) if name in rows else 0

    # A progress bar switches between s/it and it/s.
    direct, inverse = column_of(rows, "step_time"), 1 / column_of(rows, "steps_per_s")
    name = "step_time" if "step_time" in rows else "steps_per_s"
    times_s = np.where(np.isnan(direct), inverse, direct)
    timer, running = _timer(times_s, f"the log's {name}", digit_s("step_time"), refusals), None
    if "step_in_epoch" in rows:
        inverse = 1 / column_of(rows, "epoch_mean_steps_per_s")
        means_s = np.fmin(column_of(rows, "epoch_mean_step_time"), inverse)
        error = digit_s("epoch_mean_step_time") / 2 / np.fmax.reduce(means_s, initial=0)
        running = _from_epoch_means(step, rows["step_in_epoch"], means_s, float(error))
    if "elapsed" in rows and not running:
        elapsed_s = _without_pauses(step, rows["elapsed"], pauses, digit_s("elapsed"))
        running = growth(step, elapsed_s, "elapsed", digit_s("elapsed"))
    if "time" in rows and not running:
        kind = _kind_of_bare_time(step, rows["time"], counts_epochs)
        if kind == "running":
            elapsed_s = _without_pauses(step, rows["time"], pauses, digit_s("time"))
            running = _guessed(growth(step, elapsed_s, "time", digit_s("time")))
        elif kind == "step" and not timer:
            source = "the log's time, which every step prints"
            timer = _guessed(_timer(rows["time"], source, digit_s("time"), refusals))
        elif kind in _REFUSALS and not timer:
            refusals.append(_REFUSALS[kind])
    needs_mean = "mean_step_time" in rows and not (timer or running)
    recorded = step[rows["record"] == 1] if "record" in rows else step
    return Printed(
        step_time_s=timer,
        elapsed_s=running,
        from_mean_s=_from_mean(step, rows["mean_step_time"]) if needs_mean else None,
        is_every_step=bool((np.diff(recorded[-3:]) == 1).all()),
        time_refusals=refusals,
    )


def _wavers(elapsed_s: Column) -> bool:
    """Whether it often falls a little, as a `total time` of one step does. A clock starts anew."""
    times_s = elapsed_s[known_rows(elapsed_s)]
    before_s, after_s = times_s[:-1], times_s[1:]
    dips = np.count_nonzero((after_s < before_s) & (after_s > _SMALLEST_DIP * before_s))
    return bool(dips * 3 > np.count_nonzero(after_s > before_s))


def _guessed(found: StepValues | None) -> StepValues | None:
    return found and replace(found, is_guess=True)


def _timer(times_s: Column, source: str, digit_s: float, refusals: list[str]) -> StepValues | None:
    # The first record may hold a placeholder.
    later_s = times_s[known_rows(times_s)[1:]]
    if (later_s == 0).any() and np.median(later_s) <= 2 * digit_s:
        refusals.append(
            "The step time is so coarse that some steps show 0, so it is not used. "
            "Print more digits."
        )
        return None
    found = positive(times_s, source)
    if not found:
        return None
    error = digit_s / 2 / float(np.nanmedian(found.values))
    return replace(found, value_error=error, mean_error=error)


def _kind_of_bare_time(step: Column, time_s: Column, counts_epochs: bool) -> _BareTime:
    """Decide whether a key such as `time` is a clock (it counts up) or the time of a step."""
    lines = known_rows(time_s)
    if len(lines) < 3:
        return "neither"
    steps, times_s = step[lines], time_s[lines]
    changes = np.diff(times_s)
    risen_s = changes[changes > 0].sum()
    slope_s = risen_s / (steps[-1] - steps[0])
    is_counting = counts_up(time_s)
    is_rising = is_counting or changes.min() == 0 < changes.max()
    # A step time may creep up too, but by little, and not from near 0.
    start = _EPOCHS_OF_A_START if counts_epochs else _STEPS_OF_A_START
    is_like_clock = (
        times_s.max() > _LONGEST_STEP_S
        or risen_s >= (times_s[0] if counts_epochs else _LONGEST_CREEP_S)
        or times_s[0] <= slope_s * (steps[0] + start)
    )
    is_creeping = slope_s < _SHORTEST_STEP_S and risen_s < times_s[0]
    if is_counting and is_like_clock:
        return "running"
    if times_s.max() > _LONGEST_STEP_S:
        return "neither"
    if is_rising and (is_like_clock or not is_creeping):
        return "step_or_running"
    return "step" if np.diff(steps).min() == 1 else "step_or_window"


def _from_mean(step: Column, mean_s: Column) -> StepValues | None:
    lines = known_rows(mean_s)
    # A resumed run's mean starts at a step that the log does not state.
    if len(lines) < 3 or step[lines[0]] > 20 * np.diff(step[lines]).max():
        return None
    chosen = lines[np.linspace(0, len(lines) - 1, _STRETCHES_OF_A_MEAN + 1).astype(int)]
    elapsed_s = np.full(len(step), np.nan)
    elapsed_s[chosen] = mean_s[chosen] * step[chosen]
    return growth(step, elapsed_s, "mean_step_time × step")


def _from_epoch_means(
    step: Column, step_in_epoch: Column, means_s: Column, error: float
) -> StepValues | None:
    """Turn means since the start of each epoch into the times of stretches of steps."""
    lines = np.flatnonzero((step_in_epoch > 0) & (means_s > 0) & np.isfinite(means_s))
    if not len(lines):
        return None
    is_chosen = np.diff((step - step_in_epoch)[lines], append=np.inf) != 0
    if error < _MAX_ERROR_OF_A_MEAN and is_chosen.sum() < _STRETCHES_OF_A_MEAN:
        is_chosen[:: max(1, len(lines) // _STRETCHES_OF_A_MEAN)] = True
    lines = lines[is_chosen]
    counts, seconds = step_in_epoch[lines], (step_in_epoch * means_s)[lines]
    goes_on = np.diff(step[lines] - counts, prepend=np.nan) == 0
    values, spans = np.full(len(step), np.nan), np.ones(len(step))
    spans[lines] = counts - np.roll(counts, 1) * goes_on
    values[lines] = (seconds - np.roll(seconds, 1) * goes_on) / spans[lines]
    found = positive(values, "the log's mean since the start of each epoch", spans)
    return found and replace(found, value_error=error, mean_error=error)


def _without_pauses(step: Column, clock_s: Column, pauses: Pauses, digit_s: float) -> Column:
    lines = known_rows(clock_s)
    if not len(pauses.step) or len(lines) < 3:
        return clock_s
    slack_s = 2 * digit_s + _SMALLEST_PAUSE_SHARE * np.diff(clock_s[lines], append=np.inf)
    paused_s = paused_time(step[lines], clock_s[lines], pauses, None, slack_s).both_s
    shortened_s = clock_s.copy()
    shortened_s[lines[1:]] -= np.cumsum(np.broadcast_to(paused_s, len(lines)))[:-1]
    return shortened_s
