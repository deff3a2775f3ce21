"""Finds a trial's per-step series."""

import contextlib

from knobsweep.analysis.logs import StepSeries, read_log, read_steps
from knobsweep.analysis.store import LOG_FILE, STEPS_FILE, Trial


def steps_of(trial: Trial) -> StepSeries:
    """Its saved series, else what its log holds so far. Empty if there is neither."""
    # A plain log stands where a trial's folder would.
    log = trial.directory
    if log and log.is_dir():
        with contextlib.suppress(FileNotFoundError, ValueError):
            return read_steps(log / STEPS_FILE)
        log = log / LOG_FILE
    return read_log(log, trial.configuration.log).steps if log and log.is_file() else StepSeries()
