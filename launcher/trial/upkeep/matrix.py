"""Saves the matrix of a sweep that nobody is watching."""

from knobsweep.base.sweep.store import StoredSweep


def save_matrix(sweep: StoredSweep) -> None:
    # Imported late, so that no trial waits for the statistics.
    from knobsweep.analysis.report import build_report, save_report

    if any(trial.attempt for trial in sweep.trials):
        save_report(build_report([sweep]), sweep.directory)
