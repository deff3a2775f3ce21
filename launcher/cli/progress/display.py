"""What a user sees while a sweep runs: a live table on a terminal, else lines of text."""

import contextlib
import sys
import threading
from pathlib import Path
from typing import TextIO

from typing_extensions import Self

from knobsweep.analysis.summary import Progress
from knobsweep.base.sweep.paths import LOG_FILE
from knobsweep.base.sweep.records import Configuration, Result
from knobsweep.base.sweep.store import StoredSweep, TrialKey, read_sweep
from knobsweep.launcher.cli.progress.footer import Draw, footer
from knobsweep.launcher.cli.progress.live_table import LiveTable, RunningTrial
from knobsweep.launcher.trial.progress.listener import BenchLines

_FIRST_LINE_AFTER_S = 2.0
_LONGEST_PAUSE_S = 30.0


class Display(BenchLines):
    """BENCH lines go to `results`, and progress to stderr.

    Where both are a terminal, a sweep of several configurations shows only the table, and failures.
    """

    def __init__(self, results: TextIO, sweep_dir: Path) -> None:
        super().__init__(results)
        self._sweep_dir = sweep_dir
        self._running: dict[Path, RunningTrial] = {}
        self._next_line_s: dict[Path, float] = {}
        self._mutex = threading.RLock()
        self._stack = contextlib.ExitStack()
        self._live: tuple[LiveTable, Draw] | None = None
        self._prints_bench_lines = True
        self._told_failures: set[tuple[str, str]] = set()
        self._news = ""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if draw := stack.enter_context(footer()):
                sweep = read_sweep(self._sweep_dir)
                is_one_run = len(sweep.plan.configurations) == 1 and not sweep.plan.is_open_ended
                self._live = LiveTable(sweep), draw
                self._prints_bench_lines = is_one_run or not self._stream.isatty()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def note(self, text: str) -> None:
        self.write([text], sys.stderr)

    def news(self, text: str) -> None:
        is_new, self._news = text != self._news, text
        if is_new and not self._live:
            self.note(text)

    def planned(self, sweep: StoredSweep, running: set[TrialKey]) -> None:
        with self._mutex:
            if self._live:
                self._live[0].planned(sweep, running)
            self._redraw()

    def started(self, configuration: Configuration, round_number: int, directory: Path) -> None:
        with self._mutex:
            self._running[directory] = RunningTrial(configuration, round_number)
            if self._prints_bench_lines:
                super().started(configuration, round_number, directory)
            self._redraw()

    def progress(self, directory: Path, progress: Progress) -> None:
        trial = self._running[directory]
        trial.progress, elapsed_s = progress, trial.elapsed_s
        if not self._live and elapsed_s >= self._next_line_s.get(directory, _FIRST_LINE_AFTER_S):
            self._next_line_s[directory] = elapsed_s + min(2 * elapsed_s, _LONGEST_PAUSE_S)
            self.note(f"  {trial.configuration.name}, round {trial.round}: {trial}")
        self._redraw()

    def finished(self, configuration: Configuration, directory: Path, result: Result) -> None:
        with self._mutex:
            if (trial := self._running.pop(directory, None)) and self._live:
                self._live[0].finished(trial)
            if self._prints_bench_lines:
                super().finished(configuration, directory, result)
            else:
                self._tell_failure(configuration, directory / LOG_FILE, result)
            self._redraw()

    def write(self, lines: list[str], stream: TextIO | None = None) -> None:
        with self._mutex, contextlib.suppress(OSError):
            if self._live:
                self._live[1]([])
            super().write(lines, stream)
            self._redraw()

    def _tell_failure(self, configuration: Configuration, log: Path, result: Result) -> None:
        """Once for each configuration and kind of failure."""
        summary = result.summary
        kind = (configuration.id, summary.status)
        if summary.status in ("ok", "pruned", "cancelled") or kind in self._told_failures:
            return
        self._told_failures.add(kind)
        lines = [f"{configuration.name}: {summary.status}: {summary.reason}"]
        lines += [f"  | {line}" for line in summary.last_lines]
        self.write([*lines, *[f"  Its log: {log}"] * log.exists()])

    def _redraw(self) -> None:
        with self._mutex, contextlib.suppress(OSError):
            if self._live:
                table, draw = self._live
                draw(table.lines(self._running.values(), self._news))
