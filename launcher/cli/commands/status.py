"""`knobsweep status DIR`: how far a sweep has come."""

import argparse
import json
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

from knobsweep.base.sweep.store import StoredSweep, Trial, read_sweep
from knobsweep.base.user_path import user_path
from knobsweep.base.wording import resume_command
from knobsweep.launcher.cli.hosting import activity_where_it_runs
from knobsweep.launcher.cli.progress.live_table import describe_progress
from knobsweep.launcher.schedule.activity import Activity, has_work_left
from knobsweep.launcher.trial.progress.heartbeat import read_progress
from knobsweep.launcher.trial.upkeep.halting import why_halted


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="knobsweep status", description=__doc__)
    parser.add_argument("directory", type=user_path, metavar="DIR")
    parser.add_argument("--json", action="store_true", help="print only JSON on stdout")
    arguments = parser.parse_args(argv)
    activity = activity_where_it_runs(arguments.directory)
    sweep = read_sweep(arguments.directory)
    state, activity = _state(sweep, activity), activity or Activity()
    counts, jobs = Counter(trial.summary.status for trial in sweep.trials), activity.jobs
    if arguments.json:
        trials = [_describe(trial) for trial in sweep.trials]
        fields = {"state": state, "counts": counts, "slurm_jobs": jobs.states, "trials": trials}
        print(
            json.dumps(fields | {"driver": activity.driver, "left_running": activity.left_running})
        )
        return 0

    print(f"{sweep.directory}: {state}; {_tally(counts) or 'no trials yet'}")
    _print_configurations(sweep)
    for note in activity.notes + jobs.notes:
        print(note)
    for warning in sweep.warnings:
        print(f"Warning: {warning}")
    if reason := why_halted(sweep.directory):
        print(f"The sweep has stopped: {reason}")
    if state == "stopped":
        print(f"To go on: {resume_command(sweep.directory)}")
    else:
        print(f"Matrix: knobsweep report {shlex.quote(str(sweep.directory))}")
    return 0


def _state(sweep: StoredSweep, activity: Activity | None) -> str:
    if activity is None:
        return "unknown"
    if activity.is_running:
        return "running"
    if not has_work_left(sweep):
        return "finished"
    return "unknown" if activity.jobs.states is None else "stopped"


def _print_configurations(sweep: StoredSweep) -> None:
    by_id: dict[str, list[Trial]] = {each.id: [] for each in sweep.plan.configurations}
    for trial in sweep.trials:
        by_id[trial.configuration.id].append(trial)
    width = max(map(len, by_id))
    for name, trials in by_id.items():
        print(f"  {name:{width}}  {_tally(Counter(trial.summary.status for trial in trials))}")
        for trial in trials:
            if trial.summary.status == "running" and trial.directory:
                print(
                    f"    round {trial.round}: {describe_progress(read_progress(trial.directory))}"
                )
        if failed := next((trial for trial in trials if trial.summary.reason), None):
            print(f"    round {failed.round}: {failed.summary.reason}")


def _describe(trial: Trial) -> dict[str, object]:
    return {
        "configuration": trial.configuration.id,
        "name": trial.configuration.name,
        "round": trial.round,
        "attempt": trial.attempt,
        "status": trial.summary.status,
        "reason": trial.summary.reason,
    }


def _tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
