"""Moves one source's values to the steps of another, which may count something else."""

from dataclasses import dataclass, replace

import numpy as np

from knobsweep.analysis.sources.events import Steps, Values
from knobsweep.analysis.sources.step_values import Column, StepValues, filled, known_rows

# Of two counts of the same steps, the smaller is at least this share of the larger.
_SHARE_OF_THE_SAME_COUNT = 0.7
# A ratio that was found by the clock is taken for a whole number within this share of it.
_RATIO_ERROR = 0.05


@dataclass(frozen=True)
class Alignment:
    """Step s of `other` is step s × ratio + offset of `main`."""

    main: Steps
    other: Steps
    ratio: float = 1
    offset: float = 0
    # True if nothing but their last steps connects the two.
    is_assumed: bool = False

    def values(self, values: Values) -> Values:
        """Of several values that fall into one step, the last is kept."""
        step = self._moved(values.step)
        if self.ratio != 1 and self.main.last is not None:
            step = np.minimum(step, self.main.last)
        step = np.where(np.isnan(step), _step_at(self.main, values.elapsed_s), step)
        kept = known_rows(step)
        kept = kept[np.argsort(step[kept], kind="stable")]
        kept = kept[np.diff(step[kept], append=np.inf) != 0]
        return replace(values, step=step).only(kept)

    def by_step(self, found: StepValues | None, *, is_amount: bool) -> StepValues | None:
        """Give each of the main steps the rate, or its share of the amount, that covers it."""
        if not (found := filled(found)):
            return None
        rows = self._moved(self.other.number).searchsorted(self.main.number)
        values = found.values[np.minimum(rows, len(found.values) - 1)]
        spans = np.broadcast_to(1.0, len(values))
        return replace(found, values=values / self.ratio if is_amount else values, spans=spans)

    def length(self) -> tuple[int | None, float | None]:
        """Return the other's announced total and its epoch, in main steps, where they are sure."""
        if self.is_assumed:
            return None, None
        total, per_epoch = self.other.total, self.other.per_epoch
        # A ratio that was read off the clock will do for a forecast, but not as a count of work.
        is_exact = max(self.ratio, 1 / self.ratio) % 1 == 0 and self.other.unit != "epoch"
        return (
            total
            and max(1, round(total * self.ratio + self.offset * (self.other.unit != "epoch"))),
            per_epoch * self.ratio if per_epoch and is_exact else None,
        )

    def _moved(self, step: Column) -> Column:
        return np.maximum(0, np.ceil(np.round(step * self.ratio + self.offset, 6)))


def align(main: Steps, other: Steps) -> Alignment:
    if main is other or not (main.last and other.last):
        return Alignment(main, other)

    def by_ratio(ratio: float, *, is_assumed: bool = False) -> Alignment:
        offset = _epochs_from_zero(other) * ratio - _epochs_from_zero(main)
        return Alignment(main, other, ratio, offset, is_assumed)

    if main.per_epoch and other.per_epoch:
        ratio = main.per_epoch / other.per_epoch
        is_same = min(ratio, 1 / ratio) >= _SHARE_OF_THE_SAME_COUNT
        return Alignment(main, other) if is_same else by_ratio(ratio)
    if "inside" in main.ended_s and (by_clock := _by_clock(main, other)):
        return by_clock
    ratio = (main.last + _epochs_from_zero(main)) / (other.last + _epochs_from_zero(other))
    # Steps that stop short prove nothing: their trainer may have been stopped before a flush.
    is_shorter = ratio >= _SHARE_OF_THE_SAME_COUNT and other.unit == main.unit
    return Alignment(main, other) if is_shorter else by_ratio(ratio, is_assumed=True)


def _by_clock(main: Steps, other: Steps) -> Alignment | None:
    """See how many of the main steps were done when each of the other's records came."""
    if other.watched_s is None or other.is_batched:
        return None
    timed = known_rows(other.watched_s)
    number, done = other.number[timed], _step_at(main, other.watched_s[timed])
    if len(timed) == 1:
        number, done = np.append(-_epochs_from_zero(other), number), np.append(0, done)
    if not len(timed) or not (done[-1] > done[0] and number[-1] > number[0]):
        return None
    ratio = float((done[-1] - done[0]) / (number[-1] - number[0]))
    whole = round(ratio) if ratio > _SHARE_OF_THE_SAME_COUNT else 1 / round(1 / ratio)
    ratio = whole if abs(whole / ratio - 1) <= _RATIO_ERROR or whole == 1 else ratio
    # A line may be late, so only a resumed run's count, far from ours, is shifted as measured.
    offset, usual = float(np.median(done - number * ratio)), _epochs_from_zero(other) * ratio
    is_near = abs(offset - usual) <= 2 * max(1, ratio) + _RATIO_ERROR * done[-1]
    return Alignment(main, other, ratio, usual if is_near else round(offset))


def _step_at(steps: Steps, elapsed_s: Column) -> Column:
    """Return the latest step at each time. A lone value without a time belongs to the end."""
    if not steps.is_numbered or steps.last is None:
        return np.full(len(elapsed_s), np.nan)
    step = np.full(len(elapsed_s), steps.last if len(elapsed_s) == 1 else np.nan)
    if steps.watched_s is not None and len(timed := known_rows(steps.watched_s)):
        done = np.interp(elapsed_s, steps.watched_s[timed], steps.number[timed], left=0)
        step = np.where(np.isnan(done), step, np.round(done))
    return step


def _epochs_from_zero(steps: Steps) -> bool:
    return steps.unit == "epoch" and steps.first == 0
