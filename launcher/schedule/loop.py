"""The loop: ask the search what runs next, hand that to the executor, and read the results."""

from dataclasses import dataclass
from typing import Literal

from knobsweep.base.sweep.store import StoredSweep, TrialKey, read_sweep
from knobsweep.base.sweep.summary import Summary
from knobsweep.launcher.executors.interface import Executor
from knobsweep.launcher.search.interface import Search, Step
from knobsweep.launcher.trial.batch import Batch, Task, missing_batches, trial_keys
from knobsweep.launcher.trial.retries import returns_to_search
from knobsweep.launcher.trial.site import RunContext
from knobsweep.launcher.trial.upkeep.halting import halt
from knobsweep.launcher.trial.worker import skip_batch

# ended: nothing is left that could run. detached: its batches run on without a driver.
# halted: it stopped by itself, for the reason in its folder.
SweepState = Literal["ended", "stopped", "halted", "detached"]


@dataclass(frozen=True)
class SweepResult:
    sweep: StoredSweep
    state: SweepState


def run_sweep(
    context: RunContext,
    search: Search,
    executor: Executor,
    retry_failed: bool = False,
    detach: bool = False,
) -> SweepResult:
    """Run a stored sweep until it ends or is stopped."""
    sweep = read_sweep(context.sweep_dir)
    running = set(executor.adopt(sweep))
    handed_out: set[TrialKey] = set()
    try:
        while not context.stop.is_set():
            step = search.next(sweep, executor.slots)
            if step.news:
                context.listener.news(step.news)
            if step.warning:
                context.listener.note(step.warning)
            if step.halt:
                halt(context.sweep_dir, step.halt)
                break
            sweep = sweep.append(step.configurations, step.rounds)
            if ruled_out := _rule_out(context, sweep, step, handed_out | trial_keys(running)):
                sweep = sweep.reread(ruled_out)
                continue
            batches = missing_batches(sweep, retry_failed, skip=handed_out | trial_keys(running))
            handed_out |= trial_keys(batches)
            running.update(executor.start(batches))
            context.listener.planned(sweep, trial_keys(running))
            if (detach or not running) and not context.stop.is_set():
                if detach:
                    executor.detach()
                is_detached = detach and running.issuperset(batches)
                return SweepResult(sweep, "detached" if is_detached else "ended")
            ended = _wait(executor, context)
            running.difference_update(ended)
            sweep = sweep.reread(trial_keys(ended))
            handed_out -= _to_try_again(sweep, ended)
    except BaseException:
        executor.cancel()
        raise
    executor.cancel()
    return SweepResult(read_sweep(context.sweep_dir), "stopped")


def _rule_out(
    context: RunContext, sweep: StoredSweep, step: Step, taken: set[TrialKey]
) -> list[TrialKey]:
    """Record the trials that the search gave up as pruned, unless an executor has had them."""
    rounds = {round_.number: round_ for round_ in sweep.rounds} if step.ruled_out else {}
    trials = [t for t in sweep.trials if t.key in step.ruled_out and t.key not in taken]
    for trial in trials:
        batch = Batch(rounds[trial.round], [Task(trial.configuration, trial.attempt)])
        skip_batch(context, batch, Summary(status="pruned", reason=step.ruled_out[trial.key]))
    return [trial.key for trial in trials]


def _to_try_again(sweep: StoredSweep, ended: list[Batch]) -> set[TrialKey]:
    tasks = {
        (t.configuration.id, one.round.number): (one.round, t.after_attempt)
        for one in ended
        for t in one.tasks
    }
    return {t.key for t in sweep.trials if t.key in tasks and returns_to_search(t, *tasks[t.key])}


def _wait(executor: Executor, context: RunContext) -> list[Batch]:
    """Return the batches that end next, or none if the sweep is stopped first."""
    while not context.stop.is_set():
        if ended := executor.poll():
            return ended
    return []
