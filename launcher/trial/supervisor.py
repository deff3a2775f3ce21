"""Has a keeper run one trainer, reads its log as it grows, and stops it when a rule says so."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from knobsweep.analysis.summary import Intervention, Progress
from knobsweep.base.sweep.records import Usage
from knobsweep.launcher.host.devices import Slot
from knobsweep.launcher.host.keeping.clock import TICK_S
from knobsweep.launcher.host.keeping.handle import KeeperHandle, KeeperLost
from knobsweep.launcher.host.keeping.keeper import GRACE_S, ORPHAN_GRACE_S
from knobsweep.launcher.host.keeping.messages import Exit, LeftRunning, Order, State
from knobsweep.launcher.host.process_tree import ProcessTree
from knobsweep.launcher.host.usage import UsageSampler
from knobsweep.launcher.trial.reading.tail import Tail
from knobsweep.launcher.trial.site import RunContext, Site
from knobsweep.launcher.trial.stopping.observer import LONGEST_LOOK_S, Observer
from knobsweep.launcher.trial.stopping.rules import Observation, StopRule

_SAMPLE_S = 2.0
_EAGER_S = 3.0
_CANCELLED = Intervention("cancelled", "the sweep was stopped")
_KEEPER_LOST = Intervention(
    "incomplete", "the process that recorded its output was killed", transient=True
)


@dataclass(frozen=True)
class ProcessEnd:
    """How a trainer's process ended, seen from outside."""

    exit_code: int | None
    # Without the pauses.
    duration_s: float
    intervention: Intervention | None
    usage: Usage
    paused_s: float = 0.0
    left_running: LeftRunning | None = None
    # True if its steps came only in large batches, and the next batch was due when it ended.
    seems_buffered: bool = False
    # Seconds, each with the joules on its GPUs' counters then.
    energy: Sequence[tuple[float, float]] = ()


class Supervisor:
    """Watches one trainer. Only its keeper reads its output, so we can never slow it down."""

    def __init__(
        self,
        context: RunContext,
        order: Order,
        output: Tail,
        observer: Observer,
        rules: Sequence[StopRule],
    ) -> None:
        self._context = context
        self._order = order
        self._output = output
        self._observer = observer
        self._rules = rules
        self._state = State()

    def run(self, site: Site, on_progress: Callable[[Progress], None]) -> ProcessEnd:
        tree = ProcessTree(self._order.tag)
        tree.ignore_existing()
        sampler = UsageSampler(site.slot.uuids)
        try:
            with contextlib.closing(site.guardian.start_keeper(site.locks)) as keeper:
                keeper.send(self._order)
                intervention = self._watch(keeper, site.slot, sampler, tree, on_progress)
        except KeeperLost:
            return ProcessEnd(None, self._state.elapsed_s, _KEEPER_LOST, sampler.usage())
        finally:
            if self._state.ending is None:
                tree.end(ORPHAN_GRACE_S)
        state, ending = self._state, self._state.ending
        assert ending is not None
        if error := ending.write_error:
            raise OSError(error.errno, error.strerror, self._order.log_path)
        if error := ending.start_error:
            reason = f"cannot start {error.filename or self._order.command[0]}: {error.strerror}"
            return ProcessEnd(None, 0.0, Intervention("crashed", reason, by=None), Usage())
        intervention = self._flooded() or intervention
        self._require_room()
        while not self._flooded() and self._output.poll():
            pass
        return ProcessEnd(
            ending.exit_code,
            state.elapsed_s,
            intervention,
            sampler.usage(),
            state.paused_s,
            ending.left_running,
            self._observer.seems_buffered,
            sampler.energy,
        )

    def _watch(
        self,
        keeper: KeeperHandle,
        slot: Slot,
        sampler: UsageSampler,
        tree: ProcessTree,
        on_progress: Callable[[Progress], None],
    ) -> Intervention | None:
        next_sample = 0.0
        while True:
            before, self._state = self._state, keeper.look(self._time_to_next_look_s())
            if ending := self._state.ending:
                return self._explain(ending)
            if time.monotonic() >= next_sample:
                sampler.read_energy(self._state.elapsed_s)
                sampler.sample(tree.members)
                next_sample = time.monotonic() + _SAMPLE_S
            self._require_room()
            seen = self._observer.observe(self._state)
            intervention = _CANCELLED if self._context.stop.is_set() else self._broken_rule(seen)
            if reason := slot.why_strayed(sampler.strayed_to):
                intervention = Intervention("unavailable", reason, by=None)
            if intervention:
                self._state = keeper.end()
                ending = self._state.ending
                # It may have ended by itself, perhaps by a crash, just before we asked.
                return (
                    self._explain(ending) if ending and ending.cause == "returned" else intervention
                )
            on_progress(seen.progress)
            if (held := self._state.stopped_process) and not before.stopped_process:
                self._context.listener.note(
                    f"Waiting for process {held} of a trainer, which a signal has stopped. "
                    "`kill -CONT` lets it go on."
                )

    def _time_to_next_look_s(self) -> float:
        """Look more often near the start and the end. Each look costs milliseconds."""
        elapsed_s = self._state.elapsed_s
        is_near_an_end = elapsed_s < _EAGER_S or elapsed_s > self._order.limit_s - _EAGER_S
        return TICK_S if is_near_an_end else LONGEST_LOOK_S

    def _explain(self, ending: Exit) -> Intervention | None:
        """Explain an end that we did not ask for."""
        if ending.cause == "limit":
            # The driver was stopped, and has the log to catch up with.
            while not self._flooded() and self._output.poll():
                pass
            return self._broken_rule(self._observer.observe(self._state))
        # A shutdown signals the trainer and us at once, and it may answer with exit code 0.
        is_recent = time.monotonic() - ending.ended_at < GRACE_S
        return _CANCELLED if is_recent and self._context.stop.is_set() else None

    def _broken_rule(self, seen: Observation) -> Intervention | None:
        return next(filter(None, (rule(seen) for rule in self._rules)), None) or self._flooded()

    def _flooded(self) -> Intervention | None:
        if self._output.path.stat().st_size <= self._order.max_log_bytes:
            return None
        limit_mib = self._order.max_log_bytes / 2**20
        reason = f"its log grew past {limit_mib:g} MiB. Make it print less, or raise max_log_mib"
        return Intervention("crashed", reason, by="log_size")

    def _require_room(self) -> None:
        """Raise OSError on a full disk, where the trainer's own files may lack lines."""
        folder = self._output.path.parent
        usage = shutil.disk_usage(folder)
        if usage.total and not usage.free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
