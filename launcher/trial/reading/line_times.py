"""Notes when a trainer added each line to a file of its own."""

import threading
import time
from pathlib import Path

import numpy as np

from knobsweep.analysis.sources.logs.parse.arrivals import times_file

_LOOK_S = 0.02
# The thread ends when nobody has asked for it for this long.
_IDLE_S = 10.0
_READ_BYTES = 1 << 20


class LineTimes:
    """Watches one file. It counts lines, since a table is rewritten when it gains a column."""

    def __init__(self, path: Path, started_at: float) -> None:
        self._path = path
        self._started_at = started_at
        # By the number of lines in the file, when it was last written.
        self._seconds: dict[int, float] = {}
        self._first_line = b""
        self._bytes = self._lines = 0
        self._wanted_until = 0.0
        self._thread = threading.Thread()

    def keep_watching(self) -> None:
        self._wanted_until = time.monotonic() + _IDLE_S
        if not self._thread.is_alive():
            self._thread = threading.Thread(target=self._watch, daemon=True)
            self._thread.start()

    def save_beside(self, copy: Path) -> None:
        """Write the times for a copy of the file, which may lack its first lines."""
        self._wanted_until = 0.0
        if self._thread.is_alive():
            self._thread.join()
        self._look()
        ends = np.flatnonzero(np.fromfile(copy, np.uint8) == ord("\n")) + 1
        missing = self._lines - len(ends)
        marks = (
            f"{ends[lines - missing - 1]} {max(0, seconds):.3f}\n"
            for lines, seconds in sorted(self._seconds.items())
            if 0 < lines - missing <= len(ends)
        )
        times_file(copy).write_text("".join(marks))

    def _watch(self) -> None:
        while time.monotonic() < self._wanted_until:
            self._look()
            time.sleep(_LOOK_S)

    def _look(self) -> None:
        try:
            status = self._path.stat()
            if status.st_size == self._bytes:
                return
            with self._path.open("rb") as file:
                first_line = file.readline(_READ_BYTES)
                if first_line != self._first_line or status.st_size < self._bytes:
                    self._first_line, self._bytes, self._lines = first_line, 0, 0
                file.seek(self._bytes)
                while added := file.read(min(_READ_BYTES, status.st_size - self._bytes)):
                    self._bytes += len(added)
                    self._lines += added.count(b"\n")
        except OSError:
            return
        self._seconds.setdefault(self._lines, status.st_mtime - self._started_at)
