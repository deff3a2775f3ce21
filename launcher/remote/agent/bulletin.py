"""What a driver shows when a client draws its progress from the mirror."""

import contextlib
import sys
from pathlib import Path

import msgspec

from knobsweep.base.atomic import write_atomic
from knobsweep.launcher.remote.agent.messages import BULLETIN_FILE, Bulletin
from knobsweep.launcher.schedule.loop import SweepState
from knobsweep.launcher.trial.progress.listener import Listener


class BulletinBoard(Listener):
    def __init__(self, sweep_dir: Path) -> None:
        self._path = sweep_dir / BULLETIN_FILE

    def note(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(f"{text}\n")

    def news(self, text: str) -> None:
        write_atomic(self._path, msgspec.json.encode(Bulletin(news=text)))

    def ended(self, state: SweepState) -> None:
        write_atomic(self._path, msgspec.json.encode(Bulletin(state=state)))
