"""Tells a listener of trials that run elsewhere, from the files that they write."""

from pathlib import Path

from knobsweep.base.sweep import paths
from knobsweep.base.sweep.store import Trial, read_attempt
from knobsweep.launcher.trial.progress.heartbeat import read_progress
from knobsweep.launcher.trial.progress.listener import Listener


class Follower:
    def __init__(self, sweep_dir: Path, listener: Listener) -> None:
        self._sweep_dir, self._listener = sweep_dir, listener
        # For each attempt whose start was told: whether its end was told too.
        self._has_ended: dict[Path, bool] = {}

    def follow(self, trial: Trial, after_attempt: int) -> None:
        """Tell what is new of the attempts after `after_attempt`, and of one that is running."""
        for number in range(1, trial.attempt + 1):
            is_running = number == trial.attempt and trial.summary.status == "running"
            folder = paths.attempt_dir(self._sweep_dir, trial.configuration.id, trial.round, number)
            if not self._has_ended.get(folder, number <= after_attempt and not is_running):
                self._tell(trial, folder, is_running)

    def _tell(self, trial: Trial, folder: Path, is_running: bool) -> None:
        start, result = read_attempt(folder)
        if not (start and (result or is_running)):
            return
        if folder not in self._has_ended and start.command:
            self._listener.started(trial.configuration, trial.round, folder)
        self._has_ended[folder] = result is not None
        if result:
            self._listener.finished(trial.configuration, folder, result)
        elif start.command:
            self._listener.progress(folder, read_progress(folder))
