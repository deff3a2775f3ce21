"""The sources that follow a trial's output and files while they grow."""

import glob
import hashlib
import shutil
import time
from pathlib import Path

from knobsweep.analysis.sources.events import Events
from knobsweep.analysis.sources.files import is_tracker_file, side_files
from knobsweep.analysis.sources.logs.log import Log
from knobsweep.base.atomic import move_aside
from knobsweep.base.sweep.paths import LOG_COPY_STEM
from knobsweep.base.sweep.summary import LogOptions
from knobsweep.base.user_path import user_path
from knobsweep.launcher.trial.reading.line_times import LineTimes

# Bounds the time between two looks at the clock, however fast a trainer prints.
_BYTES_PER_POLL = 2 * 2**20
RECORDS_OF_A_USEFUL_OUTPUT = 2


class Tail:
    """Reads what has been added to a file."""

    def __init__(
        self, path: Path, options: LogOptions, offset: int = 0, copy_to: str | None = None
    ) -> None:
        self.path = path
        self.offset = offset
        self.log = Log(options, None if offset else path)
        self._copy = user_path(copy_to) if copy_to else None
        if self._copy:
            self._copy.parent.mkdir(parents=True, exist_ok=True)
            move_aside(self._copy)
            self._copy.touch()

    def poll(self) -> bool:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                chunk = file.read(_BYTES_PER_POLL)
        except FileNotFoundError:
            return False
        self.offset += len(chunk)
        if chunk and self._copy:
            with self._copy.open("ab") as copy:
                copy.write(chunk)
        return self.log.feed(chunk) or bool(chunk)

    def events(self, latest: int | None = None) -> Events:
        return self.log.events(latest)


class TrainersFile:
    """The file that `workload.log.file` names. What an earlier run left in it is not read."""

    def __init__(self, pattern: str, options: LogOptions) -> None:
        self.pattern = pattern
        self._options = options
        self._before = {path: (_stamp(path), _digest(path)) for path in self._matches()}
        self._started_at = time.time()
        self._tail: Tail | None = None
        self._first_line = b""
        self._times: dict[Path, LineTimes] = {}

    def poll(self) -> bool:
        path = self._newest()
        if path is None:
            return False
        stamp, first_line = _stamp(path), _first_line(path)
        # A table is written afresh, under a new header, when it gains a column.
        is_same = self._tail and self._tail.path == path and first_line == self._first_line
        if self._tail is None or not is_same or stamp[1] < self._tail.offset:
            self._tail = Tail(path, self._options, self._old_bytes(path))
            self._first_line = first_line
        if not is_tracker_file(path):
            self._times.setdefault(path, LineTimes(path, self._started_at)).keep_watching()
        return self._tail.poll()

    def events(self, latest: int | None = None) -> Events:
        return self._tail.events(latest) if self._tail else Events(self.pattern, "read")

    def keep(self, directory: Path) -> None:
        """Copy the file, which is then read afresh: the trainer may have rewritten it."""
        if path := self._newest():
            self._keep(path, directory)

    def _keep(self, path: Path, directory: Path) -> None:
        copy = directory / f"{LOG_COPY_STEM}{path.suffix}"
        old_bytes = self._old_bytes(path)
        with path.open("rb") as source, copy.open("wb") as target:
            if old_bytes and path.suffix in (".csv", ".tsv"):
                target.write(source.readline())
            source.seek(old_bytes)
            shutil.copyfileobj(source, target)
        if path in self._times:
            self._times[path].save_beside(copy)

    def _matches(self) -> list[Path]:
        return [Path(name) for name in glob.glob(self.pattern, recursive=True)]  # noqa: PTH207

    def _newest(self) -> Path | None:
        stamps = {path: _stamp(path) for path in self._matches() if path.is_file()}
        changed = [p for p in stamps if p not in self._before or stamps[p] != self._before[p][0]]
        return max(changed, key=stamps.__getitem__, default=None)

    def _old_bytes(self, path: Path) -> int:
        """How much of the file was there before, if the trainer appended to it."""
        (_, size), digest = self._before.get(path, ((0, 0), b""))
        return size if 0 < size < _stamp(path)[1] and _digest(path, size) == digest else 0


class FoundFile(TrainersFile):
    """An event file or a table of metrics in the trial's own folder, which nobody has named.

    It is followed while the output shows no step.
    """

    def __init__(self, work_dir: Path, options: LogOptions, output: Tail) -> None:
        self._work_dir = work_dir
        self._output = output
        super().__init__(str(work_dir), options)

    def poll(self) -> bool:
        return self._output.log.records < RECORDS_OF_A_USEFUL_OUTPUT and super().poll()

    def keep(self, directory: Path) -> None:
        """A table has no times of its own, so it is kept with ours."""
        for path in filter(Path.is_file, list(self._times)[:1]):
            self._keep(path, directory)

    def _matches(self) -> list[Path]:
        return side_files(self._work_dir)

    def _newest(self) -> Path | None:
        """Stay with one file once it shows steps, since a trainer may write several."""
        if self._tail and self._tail.log.records and self._tail.path.is_file():
            return self._tail.path
        return super()._newest()


def _first_line(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.readline(4096)
    except OSError:
        return b""


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return 0, 0
    return status.st_mtime_ns, status.st_size


def _digest(path: Path, size: int | None = None) -> bytes:
    """Hash the last 64 KiB before `size`."""
    end = _stamp(path)[1] if size is None else size
    try:
        with path.open("rb") as file:
            file.seek(max(0, end - 65536))
            return hashlib.sha256(file.read(min(end, 65536))).digest()
    except OSError:
        return b""
