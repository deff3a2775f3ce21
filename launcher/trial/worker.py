"""Works through one batch: claims each attempt's folder, records its result, and retries."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from knobsweep.base.sweep import paths
from knobsweep.base.sweep.records import Configuration, Result, Round, Start, now
from knobsweep.base.sweep.store import Trial, write_record
from knobsweep.base.sweep.summary import Summary
from knobsweep.launcher.host.locks import describe_holders, machine_lock_paths, try_locks
from knobsweep.launcher.trial.batch import Batch, Task
from knobsweep.launcher.trial.retries import repeats_at_once
from knobsweep.launcher.trial.site import RunContext
from knobsweep.launcher.trial.upkeep.disk_cap import keep_within_cap
from knobsweep.launcher.trial.upkeep.halting import halt_if_all_fail_alike, why_halted

# Makes one attempt in the given folder: writes its start record, and returns its result.
Attempt = Callable[[Configuration, Round, Path], Result]


def run_batch(context: RunContext, batch: Batch, attempt: Attempt) -> None:
    for task in batch.tasks:
        if context.stop.is_set() or why_halted(context.sweep_dir):
            return
        if number := batch.next_attempt(context.sweep_dir, task):
            _run_trial(context, task, batch.round, number, attempt)


def skip_batch(context: RunContext, batch: Batch, summary: Summary) -> None:
    """Record `summary` for every trial of the batch that is still to run."""
    for task in batch.tasks:
        if number := batch.next_attempt(context.sweep_dir, task):
            _record(context, task.configuration, batch.round, number, _without_running(summary))


def forget_out_of_memory(sweep_dir: Path) -> None:
    """Let the configurations that ran out of memory be started again."""
    for path in sweep_dir.glob(f"{paths.TRIALS_DIR}/*/{paths.OUT_OF_MEMORY_FILE}"):
        path.unlink()


def _run_trial(
    context: RunContext, task: Task, round_: Round, first: int, attempt: Attempt
) -> None:
    configuration = task.configuration
    out_of_memory = paths.trials_dir(context.sweep_dir, configuration.id) / paths.OUT_OF_MEMORY_FILE
    if known := _known_failure(configuration, out_of_memory):
        _record(context, configuration, round_, first, _without_running(known))
        return
    with _turn_at_the_log_file(context, configuration):
        for number in itertools.count(first):
            if context.stop.is_set():
                return
            result = _record(context, configuration, round_, number, attempt)
            trial = Trial(configuration, round_.number, result.summary, number, result=result)
            if result.summary.status == "oom" and not result.transient:
                out_of_memory.write_text(f"round {round_.number}")
            if not repeats_at_once(trial, round_, task.after_attempt):
                return


def _known_failure(configuration: Configuration, out_of_memory: Path) -> Summary | None:
    if configuration.unavailable:
        return Summary(status="unavailable", reason=configuration.unavailable)
    if out_of_memory.exists():
        reason = f"not run again: it ran out of memory in {out_of_memory.read_text()}"
        return Summary(status="oom", reason=reason)
    return None


def _record(
    context: RunContext, configuration: Configuration, round_: Round, number: int, attempt: Attempt
) -> Result:
    directory = paths.attempt_dir(context.sweep_dir, configuration.id, round_.number, number)
    # Not the sweep's own folder: if that has been moved, no trial may land in its old place.
    for parent in (directory.parents[1], directory.parent):
        parent.mkdir(exist_ok=True)
    # Only one process can create the folder, so no attempt is ever run twice.
    directory.mkdir()
    result = attempt(configuration, round_, directory)
    write_record(directory / paths.RESULT_FILE, result)
    (directory / paths.HEARTBEAT_FILE).unlink(missing_ok=True)
    context.listener.finished(configuration, directory, result)
    keep_within_cap(context.sweep_dir, directory)
    halt_if_all_fail_alike(context.sweep_dir, directory, result)
    return result


def _without_running(summary: Summary) -> Attempt:
    def attempt(_: Configuration, __: Round, directory: Path) -> Result:
        write_record(directory / paths.START_FILE, Start(started_at=now()))
        return Result(ended_at=now(), summary=summary)

    return attempt


@contextlib.contextmanager
def _turn_at_the_log_file(context: RunContext, configuration: Configuration) -> Iterator[None]:
    """Trials that write one file must take turns, or each would read the others' figures."""
    locks = []
    if configuration.shares_log_file:
        # One lock for this machine's other sweeps, and one for this sweep's other nodes.
        place = f"{configuration.launch.cwd}/{configuration.log.file}".encode()
        locks = machine_lock_paths([f"log-{hashlib.sha256(place).hexdigest()[:16]}"])
        locks.append(context.sweep_dir / paths.SHARED_LOG_LOCK_FILE)
    for turn in itertools.count():
        with try_locks(locks) as held:
            if held is not None or context.stop.is_set():
                yield
                return
        if turn == 0:
            file, holders = configuration.log.file, describe_holders(locks)
            context.listener.note(f"Waiting for a turn at {file}, which is in use by {holders}.")
        context.stop.wait(0.5)
