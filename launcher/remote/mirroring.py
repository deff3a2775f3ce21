"""Keeps a folder on this machine in step with a sweep on its host."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from knobsweep.base.errors import UserError, is_disk_full
from knobsweep.base.sweep import paths
from knobsweep.base.sweep.location.mirror import MIRROR_FILE, MIRROR_LOCK_FILE, Mirror, read_mirror
from knobsweep.base.sweep.records import now
from knobsweep.base.sweep.store import write_record
from knobsweep.launcher.host.locks import stopped_holder, try_locks
from knobsweep.launcher.project.freezing import is_claimable
from knobsweep.launcher.remote.agent import messages
from knobsweep.launcher.remote.agent.parts import MARKERS, STAYING, WRITTEN, files_of
from knobsweep.launcher.remote.agent.server import Agent
from knobsweep.launcher.remote.failures import NoRoomHere
from knobsweep.launcher.remote.session import Session

_LOCK_POLL_S = 0.2
# The frozen project comes while trials run, and must not hold their records up for long.
_FROZEN_SHARE = 0.05
# The holes of a sparse file take no room, but they do take time to read.
_LEAST_COST_OF_A_HOLE = 0.01
_TEMPORARY = ["--exclude=.*.tmp", "--exclude=.~tmp~"]
# A link that leads out of the sweep means nothing here, and could lead into the user's files.
_LINKS = ["--links", "--safe-links"]


def write_mirror(sweep_dir: Path, mirror: Mirror) -> None:
    with _locked(sweep_dir):
        write_record(sweep_dir / MIRROR_FILE, mirror)


def remove_mirror(sweep_dir: Path) -> None:
    """Make it an ordinary folder."""
    # Or this machine would take a trial of the host's to be still running.
    for heartbeat in sweep_dir.glob(f"{paths.ATTEMPTS}/{paths.HEARTBEAT_FILE}"):
        heartbeat.unlink()
    for name in (MIRROR_FILE, MIRROR_LOCK_FILE):
        (sweep_dir / name).unlink(missing_ok=True)


def pull(
    session: Session, sweep_dir: Path, name: str, shown_bytes: int | None = None
) -> messages.Standing:
    """Copy the records and logs that are new, and the small files of the frozen project."""
    with _mirror_of(session, sweep_dir, name) as mirror:
        # Asked first, so that a sweep that has ended is whole once it is copied.
        standing = session.ask(Agent.inspect, name)
        if standing.activity:
            # First, so that no result is here without the code that it came from.
            if standing.frozen_at_ns != mirror.frozen_at_ns:
                _pull_frozen(session, sweep_dir, name)
            # Files appear together at the end, so a result is never here without its log.
            options = [*_leaving_out(*WRITTEN), *_TEMPORARY, *_LINKS, "--delay-updates"]
            session.connection.download(session.sweep_dir(name), sweep_dir, options)
            for marker in [path for pattern in MARKERS for path in sweep_dir.glob(pattern)]:
                if str(marker.relative_to(sweep_dir)) not in standing.markers:
                    marker.unlink()
        mirror = replace(
            mirror,
            ssh=session.ssh,
            copied_at=now(),
            is_live=standing.is_live,
            awaits_files=mirror.awaits_files and standing.activity is not None,
            abandoned=standing.abandoned,
            frozen_at_ns=standing.frozen_at_ns,
            shown_bytes=mirror.shown_bytes if shown_bytes is None else shown_bytes,
        )
        write_record(sweep_dir / MIRROR_FILE, mirror)
    return standing


def pull_written(
    session: Session, sweep_dir: Path, name: str, has_cap: bool
) -> list[messages.File]:
    """Copy what an ended sweep's trainers wrote, the smallest first. Return what found no room."""
    with _mirror_of(session, sweep_dir, name) as mirror:
        there = session.ask(Agent.list_files, name, "written")
        room = _room(session, sweep_dir) if has_cap else _room_on_disk(sweep_dir)
        largest = _largest_that_fits(_missing(there, sweep_dir), room)
        if largest is not None:
            options = [*_leaving_out(), *_up_to(largest)]
            # What is missing after that is named to the user.
            with contextlib.suppress(NoRoomHere):
                session.connection.download(session.sweep_dir(name), sweep_dir, options)
        write_record(sweep_dir / MIRROR_FILE, replace(mirror, awaits_files=False))
    return _missing(there, sweep_dir)


def push(session: Session, sweep_dir: Path, name: str) -> None:
    """Copy a sweep's records to a host that does not have it. The user's files in it stay."""
    own = [sweep_dir.absolute() / entry for entry in paths.OWN_ENTRIES]
    options = [*_leaving_out(*WRITTEN, f"{paths.ATTEMPTS}/{paths.HEARTBEAT_FILE}"), *_TEMPORARY]
    sources = [str(path) for path in own if path.exists()]
    session.connection.upload(sources, session.sweep_dir(name), options)


def _leaving_out(*patterns: str) -> list[str]:
    # Only exclusions: openrsync, which macOS has, gets other kinds of filter wrong.
    return [f"--exclude=/{each}" for each in (*STAYING, paths.PROJECT_DIR, *patterns)]


def _pull_frozen(session: Session, sweep_dir: Path, name: str) -> None:
    """Another machine needs only its code and configs, so the largest files may stay behind."""
    files = session.ask(Agent.list_files, name, "frozen")
    folder, aside = sweep_dir / paths.PROJECT_DIR, sweep_dir / f".{paths.PROJECT_DIR}.tmp"
    if not is_claimable(folder):
        return
    room = min(_room(session, sweep_dir), session.ssh.max_mirror_gb * 1e9 * _FROZEN_SHARE)
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir(mode=0o700)
    try:
        if largest := _largest_that_fits(files, room):
            source = f"{session.sweep_dir(name)}/{paths.PROJECT_DIR}"
            with contextlib.suppress(NoRoomHere):
                session.connection.download(source, aside, _up_to(largest))
                shutil.rmtree(folder, ignore_errors=True)
                aside.rename(folder)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _up_to(size: int) -> list[str]:
    return [*_LINKS, "--sparse", f"--max-size={max(size, 1)}"]


def _room(session: Session, sweep_dir: Path) -> float:
    here = [*files_of(sweep_dir, "written"), *files_of(sweep_dir, "frozen")]
    below_cap = session.ssh.max_mirror_gb * 1e9 - sum(map(_cost, here))
    return min(below_cap, _room_on_disk(sweep_dir))


def _room_on_disk(sweep_dir: Path) -> float:
    return shutil.disk_usage(sweep_dir).free / 2


def _cost(file: messages.File) -> float:
    return max(file.disk_bytes, file.size * _LEAST_COST_OF_A_HOLE)


def _missing(there: list[messages.File], sweep_dir: Path) -> list[messages.File]:
    here = {(each.name, each.size, each.changed_at_s) for each in files_of(sweep_dir, "written")}
    return [each for each in there if (each.name, each.size, each.changed_at_s) not in here]


def _largest_that_fits(files: list[messages.File], room: float) -> int | None:
    """Return the size up to which all the files fit together. None if not even the smallest do."""
    largest = None
    for size, alike in itertools.groupby(sorted(files, key=lambda f: f.size), lambda f: f.size):
        room -= sum(map(_cost, alike))
        if room < 0:
            break
        largest = size
    return largest


@contextlib.contextmanager
def _mirror_of(session: Session, sweep_dir: Path, name: str) -> Iterator[Mirror]:
    """Hold the mirror for a copy. Raises NoRoomHere if this machine's disk fills."""
    try:
        with _locked(sweep_dir):
            mirror = read_mirror(sweep_dir)
            if mirror is None or mirror.name != name:
                raise UserError(f"{sweep_dir} no longer mirrors the sweep on {session.host}.")
            yield mirror
    except OSError as error:
        if is_disk_full(error):
            raise NoRoomHere(sweep_dir, session.host) from None
        raise


@contextlib.contextmanager
def _locked(sweep_dir: Path) -> Iterator[None]:
    """`status` in one shell may copy while the sweep is followed in another."""
    path = sweep_dir / MIRROR_LOCK_FILE
    while True:
        with try_locks([path]) as held:
            if held:
                yield
                return
        if stopped := stopped_holder(path):
            raise UserError(
                f"Process {stopped.pid} was stopped while it copied {sweep_dir}, as by Ctrl-Z. Let "
                "it go on, or kill it. The sweep on the host is not harmed."
            )
        time.sleep(_LOCK_POLL_S)
