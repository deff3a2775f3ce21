"""The driver's side of Slurm: submits batches, watches the queue, and makes up for lost jobs."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.records import Configuration, Plan
from knobsweep.base.sweep.store import StoredSweep, read_plan, read_trial
from knobsweep.base.wording import counted
from knobsweep.launcher.executors.interface import POLL_S
from knobsweep.launcher.executors.slurm import arrays, sweep_jobs
from knobsweep.launcher.executors.slurm.client import capacity, request
from knobsweep.launcher.executors.slurm.client.queue import (
    QueuedJob,
    cancel_jobs_at,
    missing_commands,
)
from knobsweep.launcher.executors.slurm.client.waiting import Waits, array_ids, describe_jobs
from knobsweep.launcher.executors.slurm.driver_job import drive
from knobsweep.launcher.executors.slurm.ledger import Ledger, may_have_jobs
from knobsweep.launcher.executors.slurm.submission import Refusal, Submitter, require_plain_path
from knobsweep.launcher.executors.slurm.takeover import SILENT_QUEUE, claim_ledger
from knobsweep.launcher.executors.slurm.undone import (
    left_to_run,
    must_wait_for_heartbeat,
)
from knobsweep.launcher.host.guardian import Guardian
from knobsweep.launcher.trial.batch import Batch, missing_batches
from knobsweep.launcher.trial.progress.follower import Follower
from knobsweep.launcher.trial.retries import has_retries_left
from knobsweep.launcher.trial.site import RunContext

_FIRST_PAUSE_S = 0.5
# A shared controller should not be asked often.
_LONGEST_PAUSE_S = 15.0
_MAX_SILENCE_S = 1800.0


@dataclass(frozen=True)
class _Job:
    """What one Slurm job runs: all or part of a batch."""

    whole: Batch
    part: Batch
    resubmissions: int = 0


class SlurmExecutor:
    def __init__(self, context: RunContext, guardian: Guardian) -> None:
        self._context = context
        self._guardian = guardian
        self._note = context.listener.note
        self._follower = Follower(context.sweep_dir, context.listener)
        self._waits = Waits()
        # An earlier driver's jobs, each with the batches that it may be running.
        self._adopted: dict[str, list[Batch]] = {}
        self._unsubmitted: list[_Job] = []
        self._queued: dict[str, _Job] = {}
        # Those that `poll` has yet to return.
        self._batches: list[Batch] = []
        self._had_driver_job = self._has_given_up = False
        self._submitted_at = self._answered_at = self._next_look_at = time.monotonic()

    @staticmethod
    def require(configurations: Sequence[Configuration], folder: Path | None, detach: bool) -> None:
        _require_slurm(configurations[0])
        request.cluster_of(configurations)
        if folder:
            require_plain_path(folder)

    @staticmethod
    def count_slots(configuration: Configuration) -> int:
        _require_slurm(configuration)
        cluster, cap = request.cluster_of([configuration]), request.max_parallel([configuration])
        return capacity.jobs_at_once(configuration.resources, cluster, cap)

    slots = count_slots
    jobs_of = staticmethod(sweep_jobs.jobs_of)
    cancel_jobs_of = staticmethod(sweep_jobs.cancel_jobs_of)

    def adopt(self, sweep: StoredSweep) -> list[Batch]:
        if not may_have_jobs(sweep.directory):
            return []
        # A queued job may be about to retry a failure.
        batches = [one for one in missing_batches(sweep, retry_failed=True) if one.resources.slurm]
        jobs = self._ledger.queue.jobs()
        if jobs is None and (batches or self._ledger.driver_job):
            raise UserError(SILENT_QUEUE)
        jobs = dict(jobs or {})
        self._replace_driver_job(jobs)
        for job_id in self._submitter.cancel_strays(jobs):
            del jobs[job_id]
        rounds = self._ledger.rounds
        self._adopted = {
            job_id: [one for one in batches if rounds.get(job_id) in (None, one.round.number)]
            for job_id in jobs
        }
        unended = self._unended()
        self._batches = [batch for batch in batches if batch in unended]
        if self._batches:
            self._note(f"This sweep still has jobs in Slurm's queue: {describe_jobs(jobs)}.")
            self._guard()
        return list(self._batches)

    def start(self, batches: list[Batch]) -> list[Batch]:
        if self._has_given_up:
            return []
        self._unsubmitted += [_Job(one, part) for one in batches for part in arrays.parts(one)]
        self._submit()
        unended = self._unended()
        taken = [batch for batch in batches if batch in unended]
        self._batches += taken
        return taken

    def poll(self) -> list[Batch]:
        if time.monotonic() < self._next_look_at:
            self._context.stop.wait(POLL_S)
            return []
        jobs = self._ledger.queue.jobs()
        self._follow()
        now = time.monotonic()
        if news := self._waits.take_in(jobs, now):
            self._note(news)
        if jobs is not None:
            self._answered_at = now
            self._take_in(jobs, now)
            self._submit()
        elif now - self._answered_at > _MAX_SILENCE_S:
            self._note("Slurm has not answered for 30 minutes; its jobs may run on.")
            self._adopted, self._unsubmitted, self._queued = {}, [], {}
            self._has_given_up = True
        pause_s = _FIRST_PAUSE_S + max(0, now - self._submitted_at) / 30
        self._next_look_at = now + min(pause_s, _LONGEST_PAUSE_S)
        unended = self._unended()
        ended = [batch for batch in self._batches if batch not in unended]
        self._batches = [batch for batch in self._batches if batch in unended]
        return ended

    def cancel(self) -> None:
        if advice := self._ledger.queue.cancel_and_wait():
            self._note(advice)
        self._follow()
        self._adopted, self._unsubmitted, self._queued, self._batches = {}, [], {}, []

    def detach(self) -> None:
        """Queue a driver job, unless the jobs in the queue are all that the sweep will need."""
        if not self._batches and not self._had_driver_job:
            return
        own_id = self._ledger.queue.own_job_id()
        if not (self._plan.is_open_ended or self._unsubmitted or self._had_driver_job or own_id):
            return
        job_ids = [*self._adopted, *self._queued]
        earlier = array_ids([*job_ids, own_id] if own_id else job_ids)
        after = {"dependency": f"afterany:{':'.join(earlier)}"} if earlier else {}
        resources = next(c.resources for c in self._plan.configurations if c.resources.slurm)
        requests = [each | after for each in request.driver_requests(resources)]
        try:
            ids, _ = self._submitter.submit(requests, drive, [(job_ids, request.users_defaults())])
        except Refusal as refusal:
            raise UserError(
                f"Slurm refused the sweep's driver job: {refusal}. {request.ATTACH_INSTEAD}"
            ) from None
        self._ledger.driver_job = ids[0]
        self._ledger.save(self._context.sweep_dir)
        self._note(f"Submitted Slurm job {ids[0]}, which drives the sweep when those have ended.")

    @functools.cached_property
    def _plan(self) -> Plan:
        return read_plan(self._context.sweep_dir)

    @functools.cached_property
    def _ledger(self) -> Ledger:
        return claim_ledger(self._context, self._plan)

    @functools.cached_property
    def _submitter(self) -> Submitter:
        return Submitter(self._context, self._ledger.queue)

    def _follow(self) -> None:
        for batch in self._batches:
            for task in batch.tasks:
                trial = read_trial(self._context.sweep_dir, task.configuration, batch.round.number)
                self._follower.follow(trial, task.after_attempt)

    def _guard(self) -> None:
        """From now on, the jobs end with this driver, unless it detaches."""
        self._guardian.call_on_death(cancel_jobs_at, self._ledger.queue.address)

    def _replace_driver_job(self, jobs: dict[str, QueuedJob]) -> None:
        """Cancel the driver job that waits to do what we do now, and drop it from `jobs`."""
        ledger = self._ledger
        if ledger.driver_job is None or ledger.driver_job == ledger.queue.own_job_id():
            return
        if ledger.driver_job in jobs:
            del jobs[ledger.driver_job]
            ledger.queue.cancel([ledger.driver_job])
        ledger.driver_job, self._had_driver_job = None, True
        ledger.save(self._context.sweep_dir)

    def _unended(self) -> set[Batch]:
        ours = (job.whole for job in [*self._unsubmitted, *self._queued.values()])
        return set(ours).union(*self._adopted.values())

    def _submit(self) -> None:
        by_resources: dict[bytes, list[_Job]] = {}
        for job in self._unsubmitted:
            by_resources.setdefault(job.part.resources.key, []).append(job)
        for jobs in by_resources.values():
            chosen = {job.part: job for job in jobs[: self._room_for(jobs)]}
            if chosen and not self._context.stop.is_set():
                self._unsubmitted = [job for job in self._unsubmitted if job.part not in chosen]
                self._submit_arrays(chosen)

    def _room_for(self, jobs: list[_Job]) -> int:
        """Say how many may be submitted now. Slurm holds `max_parallel` only within one array."""
        resources = jobs[0].part.resources
        cap = request.max_parallel(task.configuration for job in jobs for task in job.part.tasks)
        in_queue = [*([job.part] for job in self._queued.values()), *self._adopted.values()]
        count = sum(any(one.resources == resources for one in batches) for batches in in_queue)
        return max(0, cap - count) if cap and count else len(jobs)

    def _submit_arrays(self, jobs: dict[Batch, _Job]) -> None:
        self._guard()
        self._submitted_at = self._answered_at = self._next_look_at = time.monotonic()
        ledger = self._ledger
        try:
            for array, asked in arrays.submit_arrays(self._submitter, ledger.cluster, list(jobs)):
                self._queued |= {job_id: jobs[part] for job_id, part in array.items()}
                ledger.rounds = {k: v for k, v in ledger.rounds.items() if k in self._adopted}
                ledger.rounds |= {k: job.part.round.number for k, job in self._queued.items()}
                ledger.save(self._context.sweep_dir)
                cpus = int(asked.get("cpus-per-task", 0))
                self._note(
                    f"Submitted Slurm job {array_ids(array)[0]}, with {len(array)} part(s)"
                    + (f" and {counted(cpus, 'CPU')} a task." if cpus else ".")
                )
                if self._context.stop.is_set():
                    return
        except Refusal as refusal:
            hardware = next(iter(jobs)).tasks[0].configuration.hardware
            self._note(
                f"knobsweep: Slurm refused the jobs for hardware={hardware}: {refusal}. Check "
                "hardware.slurm.* against `sinfo`."
            )

    def _take_in(self, jobs: dict[str, QueuedJob], now: float) -> None:
        """Act on what the queue holds."""
        self._submitter.cancel_strays(jobs.keys() - self._queued.keys() - self._adopted.keys())
        if stuck := self._waits.hopeless(now):
            self._note(
                f"knobsweep: {len(stuck)} job(s) can never start, and are cancelled: "
                f"{describe_jobs(stuck)}. Check hardware.slurm.* against the limits of the "
                "partition, account and QOS: time_limit_min or job_per=trial, cpus_per_task, mem."
            )
            self._ledger.queue.cancel(list(stuck))
            self._queued = {key: job for key, job in self._queued.items() if key not in stuck}
        self._adopted = {key: batches for key, batches in self._adopted.items() if key in jobs}
        for job_id in [each for each in self._queued if each not in jobs]:
            if must_wait_for_heartbeat(self._context, self._queued[job_id].part):
                continue
            job = self._queued.pop(job_id)
            undone = left_to_run(self._context, job_id, job.part)
            if undone and has_retries_left(undone.tasks[0].configuration, job.resubmissions + 1):
                self._unsubmitted.append(_Job(job.whole, undone, job.resubmissions + 1))


def _require_slurm(configuration: Configuration) -> None:
    if missing := missing_commands():
        raise UserError(
            f"hardware={configuration.hardware} runs on Slurm, and {missing[0]} was not found "
            "here. Run this on a login node, or add hardware.slurm=null to use this machine."
        )
