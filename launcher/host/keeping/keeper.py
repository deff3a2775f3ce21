"""The keeper's life: start the trainer, answer the supervisor, and end all that was started.

It is in the guardian's session, so Ctrl-Z does not stop it with the driver.
"""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Literal

from knobsweep.launcher.host.keeping.clock import TICK_S, TrialClock
from knobsweep.launcher.host.keeping.messages import Exit, LeftRunning, Order, State
from knobsweep.launcher.host.keeping.recorder import Recorder
from knobsweep.launcher.host.process_tree import (
    TAG_VARIABLE,
    ProcessTree,
    carry_tag,
    describe,
    is_stopped,
    program_name,
)
from knobsweep.launcher.probe import STARTED_VARIABLE

GRACE_S = 5.0
# With the driver dead, nothing that the trainer might still save would count.
ORPHAN_GRACE_S = 1.0
_LEAST_GRACE_S = 0.2
# How long helpers, such as `tee` or a logger's uploader, may outlast the command.
_LINGER_S = 3.0
# The tree is looked at this often at least, so that a reused process number hides nobody.
_SCAN_S = 3.0


def keep(supervisor: Connection, locks: Sequence[int]) -> None:
    """Carry out the order that comes over `supervisor`. The trainer inherits `locks`."""
    supervisor.send(os.getpid())
    order: Order = supervisor.recv()
    try:
        keeper = _Keeper(order, supervisor)
    except OSError as error:
        last = State(ending=Exit("returned", None, write_error=error))
    else:
        last = keeper.run(locks)
    # The next trial may take the device as soon as the supervisor hears of this one's end.
    for lock in locks:
        os.close(lock)
    supervisor.send(last)


class _Keeper:
    def __init__(self, order: Order, supervisor: Connection) -> None:
        self._order = order
        self._supervisor = supervisor
        self._tree = ProcessTree(order.tag)
        self._tree.ignore_existing()
        self._clock = TrialClock()
        self._recorder = Recorder(order, self._clock)
        self._stopped_process: str | None = None
        self._scanned_at = time.monotonic()
        self._grace_s = GRACE_S

    def run(self, locks: Sequence[int]) -> State:
        try:
            child = self._start(locks)
        except OSError as error:
            return State(ending=Exit("returned", None, start_error=error))
        try:
            cause = self._serve(child)
            state, ended_at = self._state(), time.monotonic()
            left_running = self._left_running(child) if cause == "returned" else None
        finally:
            left_s = self._order.killed_at_s - self._clock.elapsed_s
            self._tree.end(min(self._grace_s, max(left_s, _LEAST_GRACE_S)))
        self._recorder.finish()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(1)
        ending = Exit(
            cause,
            child.returncode,
            ended_at,
            left_running,
            write_error=self._recorder.error,
        )
        return replace(state, ending=ending)

    def _start(self, locks: Sequence[int]) -> subprocess.Popen[bytes]:
        carry_tag(self._order.tag)
        started_at = repr(time.time() - (time.monotonic() - self._clock.started))
        try:
            child = subprocess.Popen(
                self._order.command,
                cwd=self._order.cwd,
                env=self._order.env | {TAG_VARIABLE: self._order.tag, STARTED_VARIABLE: started_at},
                stdin=subprocess.DEVNULL,
                stdout=self._recorder.sink,
                stderr=self._recorder.sink,
                start_new_session=True,
                pass_fds=locks,
            )
        finally:
            carry_tag(os.environ[TAG_VARIABLE])
        self._tree.session = child.pid
        self._clock.tick(is_stopped=False)
        return child

    def _serve(self, child: subprocess.Popen[bytes]) -> Literal["returned", "asked", "limit"]:
        """Answer the supervisor until there is a cause to end."""
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while child.poll() is None:
            ready, _, _ = select.select([self._supervisor.fileno(), signals], [], [], TICK_S)
            if signals in ready:
                os.read(signals, 4096)
            self._tick()
            try:
                if self._supervisor.fileno() in ready:
                    if self._supervisor.recv() == "end":
                        return "asked"
                    self._supervisor.send(self._state())
            except (EOFError, ConnectionError):
                self._grace_s = ORPHAN_GRACE_S
                return "asked"
            if self._is_past_a_limit() and child.poll() is None:
                return "limit"
        self._clock.tick(is_stopped=False)
        return "returned"

    def _tick(self) -> None:
        now = time.monotonic()
        is_silent = now - self._clock.last_output_at >= TICK_S
        if now - self._scanned_at >= (TICK_S / 2 if is_silent else _SCAN_S):
            self._scanned_at = now
            stopped = next(filter(is_stopped, self._tree.members()), None)
            self._stopped_process = describe(stopped) if stopped else None
        if not is_silent:
            self._stopped_process = None
        self._clock.tick(self._stopped_process is not None)

    def _is_past_a_limit(self) -> bool:
        return (
            self._clock.elapsed_s > self._order.limit_s
            or self._recorder.size_bytes > self._order.max_log_bytes
            or self._recorder.error is not None
        )

    def _left_running(self, child: subprocess.Popen[bytes]) -> LeftRunning | None:
        """Wait a little for what a successful command left running, and name what stays."""
        returned_at, first_byte = time.monotonic(), self._recorder.size_bytes
        while child.returncode == 0 and (members := self._tree.members()):
            waited_s, size_bytes = time.monotonic() - returned_at, self._recorder.size_bytes
            if waited_s < _LINGER_S / 3:
                # The command's own last lines may still be on their way.
                first_byte = size_bytes
            if waited_s > _LINGER_S or size_bytes > self._order.max_log_bytes:
                programs = sorted({program_name(each) for each in members})
                return LeftRunning(programs, range(first_byte, size_bytes))
            time.sleep(0.02)
        return None

    def _state(self) -> State:
        clock = self._clock
        return State(
            clock.elapsed_s,
            clock.last_output_s,
            clock.take_longest_silence_s(),
            clock.paused_s,
            self._stopped_process,
        )
