"""Works out how much of the time between two records went to evaluation and checkpoints."""

from dataclasses import dataclass

import numpy as np

from knobsweep.analysis.sources.events import Pause, Pauses
from knobsweep.analysis.sources.step_values import Column

_DAY_S = 86_400
# A clock that falls by less has been set back. One that falls by more has passed midnight.
_LARGEST_SETBACK_S = 7_200
_MIN_SHARE_OF_PLAIN_WINDOWS = 0.2
# An evaluation that seems to fill more of every window was printed just before its record.
_MAX_SHARE_OF_A_WINDOW = 0.8


@dataclass(frozen=True)
class Paused:
    """Seconds in the window after each record. None if the log does not show them apart."""

    evaluation_s: Column | None = None
    checkpoint_s: Column | None = None

    @property
    def both_s(self) -> Column | float:
        parts = (self.evaluation_s, self.checkpoint_s)
        return sum((part for part in parts if part is not None), 0.0)


def across_midnight(changes_s: Column) -> Column:
    return np.where(changes_s < -_LARGEST_SETBACK_S, changes_s % _DAY_S, changes_s)


def paused_time(
    steps: Column, times_s: Column, pauses: Pauses, seen_s: Column | None, slack_s: Column | float
) -> Paused:
    """Take from a window what it lasts beyond its steps, up to the time of its last pause line.

    `seen_s` are the times of the pauses. Less than `slack_s` stays in.
    """
    window = steps.searchsorted(pauses.after_step, "right") - 1
    is_inside = window >= 0
    window = window[is_inside]
    if not len(window):
        return Paused()
    flags = pauses.flags[is_inside].astype(int)
    lengths_s, counts = np.append(across_midnight(np.diff(times_s)), np.inf), np.diff(steps)
    until_s = across_midnight((np.nan if seen_s is None else seen_s[is_inside]) - times_s[window])
    # Steps that were not logged may lie between the record and the pause.
    unlogged = np.maximum(0, pauses.step[is_inside] - steps[window])
    plain = np.setdiff1d(np.flatnonzero(lengths_s[:-1] >= 0), window, assume_unique=True)
    if len(plain) >= max(2, _MIN_SHARE_OF_PLAIN_WINDOWS * len(counts)):
        later = plain[len(plain) // 2 :]
        step_s = lengths_s[later].sum() / counts[later].sum()
        is_open = (flags & Pause.STARTS > 0) | np.isnan(until_s)
        bounds_s = np.where(is_open, np.inf, until_s - unlogged * step_s)
        excess_s = lengths_s - np.append(counts, 0) * step_s
        # Where steps are seen to precede a pause's line, they do so after the last record too.
        is_last = window == len(counts)
        leads_s = (bounds_s - excess_s[window])[~is_open & ~is_last]
        if len(leads_s) and np.median(leads_s) > step_s / 2:
            bounds_s[is_last] -= np.median(leads_s)
    else:
        # Without plain windows to compare with, only a result right after its record will do.
        is_sure = (flags & Pause.ENDS > 0) & (unlogged == 0) & ~np.isnan(until_s)
        bounds_s, excess_s = np.where(is_sure, until_s, 0), lengths_s
        shares = (bounds_s / lengths_s[window])[is_sure & (window < len(counts))]
        if not len(shares) or not np.median(shares) <= _MAX_SHARE_OF_A_WINDOW:
            return Paused()
    # Nothing shows when a pause ended that began after the last record.
    bounds_s[np.isinf(bounds_s) & (window == len(counts))] = 0

    def taken_s(chosen: np.ndarray) -> Column:
        seconds = np.zeros(len(steps))
        np.maximum.at(seconds, window[chosen], np.minimum(bounds_s, excess_s[window])[chosen])
        return np.where(seconds > slack_s, seconds, 0)

    is_evaluation = flags & Pause.EVALUATION > 0
    evaluation_s, both_s = taken_s(is_evaluation), taken_s(flags > 0)
    return Paused(
        evaluation_s if is_evaluation.any() else None,
        both_s - evaluation_s if not is_evaluation.all() else None,
    )
