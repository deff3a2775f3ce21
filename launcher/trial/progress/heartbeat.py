"""A running trial's sign of life, and its progress, for processes on other hosts."""

import time
from pathlib import Path

import msgspec

from knobsweep.analysis.summary import Progress
from knobsweep.base.sweep.paths import HEARTBEAT_FILE

_INTERVAL_S = 2.0


class Heartbeat:
    def __init__(self, directory: Path) -> None:
        self._path = directory / HEARTBEAT_FILE
        self._due = 0.0

    def beat(self, progress: Progress) -> None:
        if time.monotonic() >= self._due:
            self._path.write_bytes(msgspec.json.encode(progress))
            self._due = time.monotonic() + _INTERVAL_S


def read_progress(directory: Path) -> Progress:
    try:
        return msgspec.json.decode((directory / HEARTBEAT_FILE).read_bytes(), type=Progress)
    except (OSError, msgspec.DecodeError):
        return Progress()
