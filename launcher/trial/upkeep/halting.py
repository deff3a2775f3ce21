"""Stops a sweep that cannot usefully go on, and closes one that has ended.

The reason is a file, so that it reaches the driver and every Slurm job alike.
"""

import re
from pathlib import Path

from knobsweep.base.atomic import write_atomic
from knobsweep.base.sweep import paths
from knobsweep.base.sweep.records import Result
from knobsweep.base.sweep.store import StoredSweep, read_sweep
from knobsweep.base.sweep.summary import Summary
from knobsweep.launcher.host.locks import is_locked
from knobsweep.launcher.project.changes import changed_data
from knobsweep.launcher.project.copies.linked import change_text
from knobsweep.launcher.project.copies.slots import remove_copies

# Running out of memory, diverging and being unavailable are answers about a configuration.
_FAULTS = frozenset({"crashed", "no_metrics", "stalled", "timeout"})
# How many must fail alike: if every configuration is among them, if the baseline is, or if not.
_ENOUGH_OF_ALL, _ENOUGH_WITH_BASELINE, _ENOUGH = 4, 6, 16

# The sweeps in which a trial is known to have worked. They need not be read again.
_working: set[Path] = set()


def halt(sweep_dir: Path, reason: str) -> None:
    write_atomic(sweep_dir / paths.HALT_FILE, reason.encode(errors="replace") + b"\n")


def why_halted(sweep_dir: Path) -> str | None:
    try:
        return (sweep_dir / paths.HALT_FILE).read_text(encoding="utf-8").strip()
    except FileNotFoundError:
        return None


def has_only_failed(sweep: StoredSweep) -> bool:
    """Whether trials have failed, none has worked, and none is running."""
    statuses = {trial.summary.status for trial in sweep.trials}
    return bool(statuses & _FAULTS) and statuses.isdisjoint({"ok", "pruned", "running"})


def halt_if_all_fail_alike(sweep_dir: Path, attempt_dir: Path, result: Result) -> None:
    """Call it when an attempt has ended."""
    if result.summary.status == "ok":
        _working.add(sweep_dir)
    if result.summary.status not in _FAULTS or result.transient or sweep_dir in _working:
        return
    sweep = read_sweep(sweep_dir)
    if any(trial.summary.status in ("ok", "pruned") for trial in sweep.trials):
        _working.add(sweep_dir)
        return
    # Failures from before a `resume` may have been mended since.
    attempt = next((each.attempt for each in sweep.trials if each.directory == attempt_dir), 1)
    failed = [
        trial
        for trial in sweep.trials
        if trial.is_failure and trial.attempt >= attempt
        if _cause(trial.summary) == _cause(result.summary)
    ]
    ids = {trial.configuration.id for trial in failed}
    needed = _ENOUGH_WITH_BASELINE if any(t.configuration.is_baseline for t in failed) else _ENOUGH
    if ids >= {each.id for each in sweep.plan.configurations if not each.unavailable}:
        needed = needed if sweep.plan.is_open_ended else _ENOUGH_OF_ALL
    is_more_to_come = sweep.plan.is_open_ended or any(t.is_unfinished for t in sweep.trials)
    if len(failed) >= needed and is_more_to_come:
        summary = result.summary
        halt(
            sweep_dir,
            f"no trial has worked, and {len(failed)} have failed alike, as {summary.status}: "
            f"{summary.reason}. Mend the cause, then `knobsweep resume` runs them again.",
        )


def close_sweep(sweep_dir: Path) -> None:
    """Look at every linked file once more, and free the disk of the trials' copies."""
    if not why_halted(sweep_dir) and (changed := changed_data(sweep_dir)):
        halt(sweep_dir, change_text(changed))
    remove_copies(sweep_dir)


def close_if_unattended(sweep_dir: Path) -> None:
    """Let the last job of a sweep that has no driver close it."""
    if is_locked(sweep_dir / paths.DRIVER_LOCK_FILE):
        return
    if why_halted(sweep_dir) or not any(t.is_unfinished for t in read_sweep(sweep_dir).trials):
        close_sweep(sweep_dir)


def _cause(summary: Summary) -> tuple[str, str]:
    """Two failures are alike if they differ only in numbers and in paths."""
    return summary.status, re.sub(r"\S*/\S*|\d+", "", summary.reason or "")
