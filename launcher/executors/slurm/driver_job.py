"""The small job that drives a detached sweep for one step, once the jobs before it have ended.

It runs `knobsweep resume --detach`, which submits the next trials and another such job. So nothing
of ours runs on a login node, and nothing holds an allocation while it waits.
"""

import os
import signal
import socket
import subprocess
import sys
import time

from knobsweep.base.file_end import read_end
from knobsweep.base.sweep import paths
from knobsweep.base.sweep.store import StoredSweep, read_attempt, read_sweep
from knobsweep.launcher.executors.slurm.client.queue import Queue, missing_commands
from knobsweep.launcher.executors.slurm.client.request import ATTACH_INSTEAD
from knobsweep.launcher.executors.slurm.endings import CANCELLED, PREEMPTED, ending_in
from knobsweep.launcher.executors.slurm.ledger import OUTDATED_JOBS, job_output, read_ledger
from knobsweep.launcher.trial.retries import has_retries_left
from knobsweep.launcher.trial.upkeep.matrix import save_matrix

_SQUEUE_PAUSES_S = (5, 25, 60, 90)


def drive(earlier_jobs: list[str], users_defaults: dict[str, str]) -> None:
    """What submitit calls. Secrets come with the environment that Slurm hands on."""
    import submitit

    # submitit ignores it, and a cancelled driver must not go on to submit.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(users_defaults)
    job = submitit.JobEnvironment()
    sweep = read_sweep(job.paths.folder.parent)
    ledger = read_ledger(sweep.directory, sweep.plan)
    if ledger.is_outdated:
        sys.exit(f"knobsweep: {OUTDATED_JOBS}")
    has_ended = False
    if obstacle := _lack_of_progress(sweep, earlier_jobs) or _lack_of_slurm(ledger.queue):
        print(f"knobsweep: {obstacle}")
    else:
        resume = ["-m", "knobsweep", "resume", str(sweep.directory), "--detach"]
        has_ended = subprocess.run([sys.executable, *resume]).returncode == 0
    ledger = read_ledger(sweep.directory, sweep.plan)
    if ledger.driver_job != job.job_id:
        return  # Another driver has taken over.
    sweep = read_sweep(sweep.directory)
    save_matrix(sweep)
    if has_ended:
        ledger.driver_job = None
        ledger.save(sweep.directory)


def _lack_of_progress(sweep: StoredSweep, earlier_jobs: list[str]) -> str | None:
    """Say why the unfinished trials should not be submitted again. This ends every such loop."""
    unfinished = [trial for trial in sweep.trials if trial.is_unfinished]
    working = _jobs_that_ran_trials(sweep) if unfinished else set()
    for job_id in earlier_jobs if unfinished else []:
        output = job_output(sweep.directory, job_id)
        if not output.exists():
            return f"Job {job_id} was cancelled before it started, or could not write its output."
        ending = ending_in(read_end(output))
        if ending == CANCELLED:
            return f"Job {job_id} was cancelled."
        if ending != PREEMPTED and job_id not in working:
            return f"Job {job_id} ran no trial. See hardware.slurm.setup, and {output}."
    for trial in unfinished:
        if not has_retries_left(trial.configuration, trial.attempt):
            return f"{trial.configuration.name} has not finished in {trial.attempt} attempts."
    return None


def _jobs_that_ran_trials(sweep: StoredSweep) -> set[str | None]:
    attempts = map(read_attempt, sweep.directory.glob(paths.ATTEMPTS))
    return {start.slurm_job_id for start, _ in attempts if start}


def _lack_of_slurm(queue: Queue) -> str | None:
    node = socket.gethostname()
    if missing := missing_commands():
        return f"Node {node} has no {missing[0]}, so it cannot submit jobs. {ATTACH_INSTEAD}"
    for pause_s in _SQUEUE_PAUSES_S:
        if queue.jobs() is not None:
            return None
        time.sleep(pause_s)
    return f"squeue does not answer on node {node}. {ATTACH_INSTEAD}"
