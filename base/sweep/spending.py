"""What trials have cost: their time on a device, and starts of the trainer."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from knobsweep.base.sweep import paths
from knobsweep.base.sweep.records import Budget, Result, Start
from knobsweep.base.sweep.store import Trial, read_attempt

# A trial is stopped at the supervisor's next look, and then takes a moment to end.
STOPPING_S = 0.7
_YEAR_S = 365 * 86400


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    trials: float = 0

    @classmethod
    def of_budget(cls, budget: Budget) -> "Cost":
        return cls(budget.seconds or float("inf"), budget.trials or float("inf"))

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.trials + other.trials)

    def __sub__(self, other: "Cost") -> "Cost":
        return self + other * -1

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.seconds * factor, self.trials * factor)

    def fits_in(self, other: "Cost") -> bool:
        return self.seconds <= other.seconds and self.trials <= other.trials


def limit_within(seconds: float) -> float:
    """Return when to stop a trial that may cost `seconds`. JSON has no infinity."""
    return min(seconds, _YEAR_S) - STOPPING_S


def spent_on(trials: Iterable[Trial]) -> Cost:
    """Add up every attempt at these trials, also those that were cut off."""
    total = Cost()
    for trial in trials:
        if trial.directory is None:
            continue
        total += _attempt_cost(trial, trial.directory, trial.start, trial.result)
        for attempt in range(1, trial.attempt):
            folder = paths.attempt_dir(trial.directory.parents[2], *trial.key, attempt)
            total += _attempt_cost(trial, folder, *read_attempt(folder))
    return total


def _attempt_cost(trial: Trial, folder: Path, start: Start | None, result: Result | None) -> Cost:
    if start is None or start.device is None:
        return Cost()  # No trainer was started.
    started = datetime.fromisoformat(start.started_at).timestamp()
    if result:
        # Ending a trainer and reading its log also hold the device.
        held_s = datetime.fromisoformat(result.ended_at).timestamp() - started
        return Cost(max(result.duration_s, held_s), 1)
    files = [folder / name for name in (paths.LOG_FILE, paths.HEARTBEAT_FILE)]
    last_sign = max((path.stat().st_mtime for path in files if path.exists()), default=started)
    # Copying a sweep may have given its files a later time.
    configuration = trial.configuration
    longest_s = configuration.limits.deadline_s(configuration.budget_s)
    return Cost(min(max(0.0, last_sign - started), longest_s), 1)
