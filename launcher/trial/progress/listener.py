"""How a running sweep tells what happens, without printing anything itself."""

import contextlib
import re
from pathlib import Path
from typing import TextIO

from knobsweep.analysis.summary import Progress, benchmark_line
from knobsweep.base.duration import seconds_text
from knobsweep.base.sweep.paths import LOG_FILE
from knobsweep.base.sweep.records import Configuration, Result
from knobsweep.base.sweep.store import StoredSweep, TrialKey


class Listener:
    """Ignores every event. Subclasses must expect calls from several threads."""

    def note(self, text: str) -> None:
        """Something that the user should know, such as what the sweep is waiting for."""

    def news(self, text: str) -> None:
        """How the search stands. It replaces the last news."""

    def planned(self, sweep: StoredSweep, running: set[TrialKey]) -> None:
        """The sweep as the driver knows it, and the trials that an executor has in hand."""

    def started(self, configuration: Configuration, round_number: int, directory: Path) -> None:
        """An attempt has begun in `directory`."""

    def progress(self, directory: Path, progress: Progress) -> None:
        """What the log of a running attempt says so far."""

    def finished(self, configuration: Configuration, directory: Path, result: Result) -> None:
        """An attempt has been recorded. One that could not run has had no `started`."""


class BenchLines(Listener):
    """Writes the BENCH lines that users' scripts grep."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._started: set[Path] = set()

    def started(self, configuration: Configuration, round_number: int, directory: Path) -> None:
        self._started.add(directory)
        budget = seconds_text(configuration.budget_s)
        log = configuration.log_copy or directory / LOG_FILE
        self.write([f"BENCH start config={configuration.name} time={budget}s log={log}"])

    def finished(self, configuration: Configuration, directory: Path, result: Result) -> None:
        summary, name = result.summary, configuration.name
        exit_code = "n/a" if result.exit_code is None else result.exit_code
        lines = [f"BENCH wait_done exit={exit_code}"] if directory in self._started else []
        if summary.status == "ok" or (summary.status == "pruned" and summary.steps):
            line = benchmark_line(name, summary, configuration.log.quality_step)
            # A script needs every field in its place. A person does not.
            lines.append(re.sub(r" \w+=n/a\b", "", line) if self._stream.isatty() else line)
        if summary.status == "pruned":
            lines.append(f"BENCH pruned config={name}: {summary.reason}")
        elif summary.status != "ok":
            lines.append(f"BENCH FAIL config={name} {summary.status}: {summary.reason}")
            lines += [f"  | {line}" for line in summary.last_lines]
        self.write(lines)

    def write(self, lines: list[str], stream: TextIO | None = None) -> None:
        stream = stream or self._stream
        # A closed terminal or pipe is no reason to lose hours of trials.
        with contextlib.suppress(OSError):
            stream.write("".join(f"{line}\n" for line in lines))
            stream.flush()
