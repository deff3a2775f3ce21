"""The record that makes a folder the mirror of a sweep on an SSH host."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.location.moves import Move, latest_move
from knobsweep.base.sweep.paths import PLAN_FILE
from knobsweep.base.sweep.records import FORMAT_VERSION
from knobsweep.base.typed import Settings
from knobsweep.base.wording import resume_command

MIRROR_FILE = "mirror.json"
MIRROR_LOCK_FILE = "mirror.lock"


class Ssh(Settings, frozen=True):
    """`hardware.ssh`: the host that runs the whole sweep."""

    # An alias, or user@host. None is this machine.
    host: str | None = None
    # A file for `ssh -F`.
    config: str | None = None
    # The folder to work in there. A relative one starts from the home folder.
    dir: str = "~/.knobsweep"
    # A knobsweep that is installed there. None sets one up.
    knobsweep: str | None = None
    # Paths in the project that go although they are secret or ignored. `.git` is the history.
    send: tuple[str, ...] = ()
    # The most that the trainers' files and the frozen project may take in the mirror.
    max_mirror_gb: Annotated[float, msgspec.Meta(ge=0)] = 2.0

    def __post_init__(self) -> None:
        if self.host is not None and not re.fullmatch(r"(?!-)[\w.@:%+-]+", self.host):
            raise ValueError("host must be an alias or user@host; put options in an ssh config")

    @property
    def program(self) -> list[str]:
        return ["ssh", *(["-F", self.config] if self.config else [])]


class Mirror(msgspec.Struct, frozen=True, kw_only=True):
    """mirror.json: where the sweep is, and how it stood when it was last copied."""

    format_version: int = FORMAT_VERSION
    ssh: Ssh
    # The name of its folder on the host. Each move gives it a new one.
    name: str
    # The folders that were copied, each with its place on the host.
    copies: dict[str, str] = {}
    # From the host's paths to those of this machine.
    way_back: Move
    copied_at: str
    # Whether a driver or a Slurm job was at work on it.
    is_live: bool = True
    # Whether what its trainers wrote has yet to be copied.
    awaits_files: bool = False
    # When the project that is here was frozen, by the host's clock.
    frozen_at_ns: int = 0
    # The attempts that had lost their supervisor, by their paths in the sweep.
    abandoned: list[str] = []
    # How much of its driver's stderr has been shown.
    shown_bytes: int = 0
    # A second place, on this machine, for the log of a single run.
    log_copy: str | None = None

    def is_running(self, sweep_dir: Path, attempt_dir: Path) -> bool:
        """Whether an attempt that has no result was still running."""
        return self.is_live and str(attempt_dir.relative_to(sweep_dir)) not in self.abandoned

    def warnings(self, sweep_dir: Path) -> list[str]:
        if not self.is_live:
            return []
        time = self.copied_at[:19].replace("T", " ")
        return [
            f"This sweep was still running on {self.ssh.host} at {time}, when it was last copied "
            f"here. To follow it: {resume_command(sweep_dir)}"
        ]


def read_mirror(sweep_dir: Path) -> Mirror | None:
    """None if the folder is no mirror."""
    path = sweep_dir / MIRROR_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=Mirror)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is damaged ({error}). Remove it, and the folder is an ordinary sweep."
        ) from None


def holds_a_sweep(path: Path) -> bool:
    """Whether it is a sweep, or a mirror that may have no plan yet. Any text may be tried."""
    names = (PLAN_FILE, MIRROR_FILE)
    return any(os.path.isfile(path / name) for name in names)  # noqa: PTH113 - never raises


def move_to_here(sweep_dir: Path) -> Move | None:
    """From the paths in a sweep's records to those on this machine. None if they are the same."""
    move, mirror = latest_move(sweep_dir), read_mirror(sweep_dir)
    return mirror.way_back.after(move) if mirror else move
