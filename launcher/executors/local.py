"""Runs batches on this machine: one at a time on each slot, and the slots side by side."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.records import Configuration, Result, Round
from knobsweep.base.sweep.store import StoredSweep
from knobsweep.base.wording import counted
from knobsweep.launcher.executors.interface import POLL_S, Jobs
from knobsweep.launcher.executors.slot_pool import SlotPool
from knobsweep.launcher.host.cpus import usable_cpus
from knobsweep.launcher.host.devices import Slot, local_slots
from knobsweep.launcher.host.gpus import inventory
from knobsweep.launcher.host.guardian import Guardian
from knobsweep.launcher.host.locks import describe_holders, machine_lock_paths, try_locks
from knobsweep.launcher.host.stop import Stop
from knobsweep.launcher.trial.attempt import run_attempt
from knobsweep.launcher.trial.batch import Batch, Task
from knobsweep.launcher.trial.site import RunContext, Site
from knobsweep.launcher.trial.worker import run_batch

# Threads are made as they are needed, one for each busy slot.
_MAX_THREADS = 256
# One to launch kernels, and a few to load data.
_ENOUGH_CPUS_PER_GPU = 4


@dataclass(frozen=True)
class _Work:
    """A batch, and the part of it that is still to run."""

    whole: Batch
    rest: Batch


class LocalExecutor:
    def __init__(self, context: RunContext, guardian: Guardian) -> None:
        self._context = context
        self._guardian = guardian
        self._threads = ThreadPoolExecutor(_MAX_THREADS)
        self._pool = SlotPool()
        self._waiting: list[_Work] = []
        self._running: dict[Future[list[Task]], tuple[Slot, _Work]] = {}
        self._said: set[str] = set()

    @staticmethod
    def require(configurations: Sequence[Configuration], folder: Path | None, detach: bool) -> None:
        if detach:
            raise UserError("Only Slurm jobs can be detached. On this machine, use tmux or nohup.")
        for configuration in configurations:
            _slots_for(configuration)

    @staticmethod
    def count_slots(configuration: Configuration) -> int:
        return SlotPool().count(_slots_for(configuration), ours=[])

    @staticmethod
    def jobs_of(sweep: StoredSweep) -> Jobs:
        return Jobs()  # Local trainers end with their driver.

    @staticmethod
    def cancel_jobs_of(sweep: StoredSweep) -> str | None:
        return None

    def slots(self, configuration: Configuration) -> int:
        return self._pool.count(_slots_for(configuration), self._taken())

    def adopt(self, sweep: StoredSweep) -> list[Batch]:
        return []

    def start(self, batches: list[Batch]) -> list[Batch]:
        self._waiting += [_Work(batch, batch) for batch in batches]
        self._fill_free_slots()
        return batches

    def poll(self) -> list[Batch]:
        self._fill_free_slots()
        if not self._running:
            self._context.stop.wait(POLL_S)
        ended = []
        for future in wait(self._running, POLL_S, FIRST_COMPLETED).done:
            left = future.result()  # Raises what the thread raised, such as a full disk.
            slot, work = self._running.pop(future)
            self._pool.forget(slot)
            if left:
                rest = replace(work.rest, tasks=left, uuids=slot.uuids)
                self._waiting.insert(0, _Work(work.whole, rest))
            else:
                ended.append(work.whole)
        return ended

    def cancel(self) -> None:
        self._context.stop.set()
        wait(self._running)
        self._waiting, self._running = [], {}

    def detach(self) -> None:
        pass  # `require` refuses to detach a local batch.

    def _taken(self) -> list[Slot]:
        return [slot for slot, _ in self._running.values()]

    def _fill_free_slots(self) -> None:
        if not self._waiting:
            return
        # Different resources take turns: CPU trials would disturb the host of GPU trials.
        leading = next((work for _, work in self._running.values()), self._waiting[0]).rest
        slots, taken = _slots_for(leading.tasks[0].configuration), self._taken()
        usable = self._pool.usable(slots, taken)
        locked: list[Slot] = []
        for slot in usable:
            work = None if slot in taken else self._next_for(slot, usable, leading)
            if work and not self._try_to_start(work, slot):
                locked.append(slot)
        if locked and self._waiting and "locks" not in self._said:
            names = _lock_names(locked)
            holders = describe_holders(machine_lock_paths(names))
            self._say(f"Waiting for {', '.join(names)}, which is in use by {holders}.", "locks")
        if avoided := _lock_names([slot for slot in slots if slot not in usable]):
            self._say(f"Leaving out {', '.join(avoided)}, which another program is using.")
        if leading.resources.device == "cuda" and (fault := inventory().fault):
            self._say(f"Warning: {fault}.")
        self._warn_of_too_few_cpus()

    def _next_for(self, slot: Slot, usable: list[Slot], leading: Batch) -> _Work | None:
        """Return the next work for this slot. A round that began on another usable one waits."""
        others = {each.uuids for each in usable} - {slot.uuids}
        fitting = (each for each in self._waiting if each.rest.resources == leading.resources)
        return next((work for work in fitting if work.rest.uuids not in others), None)

    def _try_to_start(self, work: _Work, slot: Slot) -> bool:
        # Locked for a whole batch, so that no other sweep's trials come between ours.
        with contextlib.ExitStack() as stack:
            locks = stack.enter_context(try_locks(machine_lock_paths(slot.lock_names)))
            if locks is None:
                return False
            site = Site(slot, self._guardian, locks)
            future = self._threads.submit(self._run, work.rest, site, stack.pop_all())
        self._waiting.remove(work)
        self._running[future] = slot, work
        return True

    def _run(self, batch: Batch, site: Site, locks: contextlib.ExitStack) -> list[Task]:
        """Run the batch until a stranger is seen on its GPU, and return the tasks that are left."""
        stop = Stop(self._context.stop.is_set)

        def attempt(configuration: Configuration, round_: Round, directory: Path) -> Result:
            result = run_attempt(self._context, site, configuration, round_, directory)
            if result.usage.shared_device:
                stop.set()
            return result

        with locks:
            run_batch(replace(self._context, stop=stop), batch, attempt)
        has_met_stranger = stop.is_set() and not self._context.stop.is_set()
        return batch.rest(self._context.sweep_dir).tasks if has_met_stranger else []

    def _warn_of_too_few_cpus(self) -> None:
        taken = self._taken()
        gpus = sum(slot.device.count for slot in taken if slot.device)
        if len(taken) > 1 and usable_cpus() < gpus * _ENOUGH_CPUS_PER_GPU:
            self._say(
                f"Warning: trials on {gpus} GPUs share {counted(usable_cpus(), 'CPU')}, so they "
                "may slow each other down, most of all those that load much data. To run fewer at "
                "once, list fewer cards in CUDA_VISIBLE_DEVICES.",
                topic="cpus",
            )

    def _say(self, text: str, topic: str | None = None) -> None:
        """Say each text once, or one text for each topic."""
        if (topic or text) not in self._said:
            self._said.add(topic or text)
            self._context.listener.note(text)


def _slots_for(configuration: Configuration) -> list[Slot]:
    return local_slots(configuration.resources, configuration.hardware)


def _lock_names(slots: list[Slot]) -> list[str]:
    return [name for slot in slots for name in slot.lock_names]
