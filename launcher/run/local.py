"""Runs batches on this machine: one at a time on each slot, and the slots side by side."""

import threading
from concurrent.futures import ThreadPoolExecutor

from knobsweep.launcher.run.attempt import Run
from knobsweep.launcher.run.batch import Batch, placement
from knobsweep.launcher.run.devices import Slot, local_slots
from knobsweep.launcher.run.locks import machine_lock_paths, try_locks
from knobsweep.launcher.run.site import Site
from knobsweep.launcher.run.worker import run_batch

_LOCK_POLL_S = 0.25


def run_locally(run: Run, batches: list[Batch]) -> None:
    """Different hardware configs take turns: CPU trials would disturb the GPU trials' host."""
    pools: dict[str, list[Batch]] = {}
    for batch in batches:
        pools.setdefault(placement(batch.tasks[0].configuration), []).append(batch)
    for waiting in pools.values():
        first = waiting[0].tasks[0].configuration
        slots = local_slots(waiting[0].config, first.spec.device, first.hardware)
        pool = _Pool(run, slots, waiting)
        with ThreadPoolExecutor(len(slots)) as threads:
            list(threads.map(pool.serve, slots))


class _Pool:
    def __init__(self, run: Run, slots: list[Slot], waiting: list[Batch]) -> None:
        self._run = run
        self._waiting = waiting
        self._slot_uuids = {_uuids(slot) for slot in slots}
        self._mutex = threading.Lock()

    def serve(self, slot: Slot) -> None:
        try:
            self._serve(slot)
        except BaseException:
            self._run.stop.set()
            raise

    def _serve(self, slot: Slot) -> None:
        has_said = False
        while self._next_for(slot, take=False) and not self._run.stop.is_set():
            # Locked for a whole round, so that no other sweep's trials come between ours.
            with try_locks(machine_lock_paths(slot.lock_names)) as locks:
                if locks is not None:
                    if batch := self._next_for(slot, take=True):
                        run_batch(self._run, Site(slot, locks), batch)
                    continue
            if not has_said:
                names = ", ".join(slot.lock_names)
                self._run.display.note(f"Waiting for {names}, which another knobsweep is using.")
                has_said = True
            self._run.stop.wait(_LOCK_POLL_S)

    def _next_for(self, slot: Slot, take: bool) -> Batch | None:
        with self._mutex:
            for index, batch in enumerate(self._waiting):
                if batch.uuids == _uuids(slot) or batch.uuids not in self._slot_uuids:
                    return self._waiting.pop(index) if take else batch
        return None


def _uuids(slot: Slot) -> tuple[str, ...]:
    return tuple(slot.device.uuids) if slot.device else ()
