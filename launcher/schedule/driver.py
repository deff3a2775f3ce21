"""Runs a sweep for real, as its only driver."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.paths import CANCEL_FILE, HALT_FILE
from knobsweep.base.sweep.store import read_plan
from knobsweep.base.wording import resume_command
from knobsweep.launcher.executors.router import Router
from knobsweep.launcher.host.guardian import Guardian
from knobsweep.launcher.host.process_tree import describe, new_driver_tag
from knobsweep.launcher.host.stop import Stop
from knobsweep.launcher.host.sweep_lock import driver_lock, presence, record_driver
from knobsweep.launcher.project.copies.slots import remove_copies
from knobsweep.launcher.schedule.loop import SweepResult, run_sweep
from knobsweep.launcher.search import search_for
from knobsweep.launcher.search.interface import Search
from knobsweep.launcher.trial.progress.listener import Listener
from knobsweep.launcher.trial.site import RunContext
from knobsweep.launcher.trial.upkeep.halting import close_sweep, why_halted


@dataclass(frozen=True)
class Driver:
    """The right to change a sweep's folder, which one process has at a time."""

    sweep_dir: Path
    lock: int
    # What the user should know about the driver before this one.
    notes: list[str]

    def run(
        self,
        listener: Listener,
        retry_failed: bool = False,
        detach: bool = False,
        search: Search | None = None,
    ) -> SweepResult:
        """Run the stored plan. A signal or `knobsweep cancel` stops it."""
        for note in self.notes:
            listener.note(note)
        (self.sweep_dir / HALT_FILE).unlink(missing_ok=True)
        tag = new_driver_tag()
        record_driver(self.lock, tag)
        with _cancel_request(self.sweep_dir) as is_requested:
            context = RunContext(self.sweep_dir, Stop(is_requested), listener)
            try:
                with context.stop.on_signals(), Guardian([self.lock], tag) as guardian:
                    search = search or search_for(read_plan(self.sweep_dir))
                    router = Router(context, guardian)
                    result = run_sweep(context, search, router, retry_failed, detach)
                if result.state == "detached":
                    return result
                close_sweep(self.sweep_dir)
                return replace(result, state="halted") if why_halted(self.sweep_dir) else result
            except BaseException:
                with contextlib.suppress(OSError, UserError):
                    remove_copies(self.sweep_dir)
                raise
            finally:
                if not self.sweep_dir.exists() and (folder := self._folder_now()):
                    listener.note(
                        f"The sweep's folder has moved. To go on: {resume_command(folder)}"
                    )

    def _folder_now(self) -> Path | None:
        files = psutil.Process().open_files()
        return next((Path(file.path).parent for file in files if file.fd == self.lock), None)


@contextlib.contextmanager
def sole_driver(sweep_dir: Path) -> Iterator[Driver]:
    """End what a dead driver has left. Raises UserError if another one is running the sweep."""
    before, notes = presence(sweep_dir), []
    if before.leftovers:
        names = ", ".join(map(describe, before.leftovers))
        notes.append(f"Ended what the last driver left running: {names}.")
    if before.unseen_host:
        notes.append(f"The last driver died on {before.unseen_host}; a trainer may run on there.")
    with driver_lock(sweep_dir) as lock:
        (sweep_dir / CANCEL_FILE).unlink(missing_ok=True)
        yield Driver(sweep_dir, lock, notes)
        (sweep_dir / CANCEL_FILE).unlink(missing_ok=True)


@contextlib.contextmanager
def _cancel_request(sweep_dir: Path) -> Iterator[Callable[[], bool]]:
    """Yield a test for the file that `cancel` or a halt leaves. It follows a renamed folder."""
    folder = os.open(sweep_dir, os.O_RDONLY)
    try:
        yield lambda: any(os.access(n, os.F_OK, dir_fd=folder) for n in (CANCEL_FILE, HALT_FILE))
    finally:
        os.close(folder)
