"""Lends each running trial a copy, on any node that sees the sweep's folder.

`slots/VERSION-N` is a copy, and `slots/VERSION-N.busy` names the attempt that has it. The copy of
a trial that was killed stays busy until the sweep ends, so no two trials can ever share one.
"""

import contextlib
import itertools
import os
import time
from pathlib import Path

from knobsweep.base.sweep import paths
from knobsweep.base.sweep.liveness import HEARTBEAT_EXPIRY_S, is_supervised
from knobsweep.base.sweep.records import Start
from knobsweep.base.sweep.store import read_record
from knobsweep.launcher.project.copies.copy import Copy
from knobsweep.launcher.project.copying import remove_large
from knobsweep.launcher.project.freezing import make_own_folder
from knobsweep.launcher.project.frozen.manifest import Manifest, read_manifest

_BUSY = ".busy"


def borrow(sweep_dir: Path, manifest: Manifest, attempt_dir: Path) -> Copy:
    """Take a copy that no other trial has. It may have yet to be built."""
    folder = sweep_dir.resolve() / paths.SLOTS_DIR
    make_own_folder(folder)
    tops = (f"{folder}/{manifest.version}-{number}" for number in itertools.count())
    holder = str(attempt_dir.relative_to(sweep_dir))
    return Copy(sweep_dir, manifest, next(top for top in tops if _try_to_take(top, holder)))


def give_back(copy: Copy) -> None:
    Path(copy.top + _BUSY).unlink()


def remove_copies(sweep_dir: Path) -> None:
    """Remove those that no trial is using. What a killed trial wrote goes to its folder."""
    folder = sweep_dir.resolve() / paths.SLOTS_DIR
    if read_manifest(sweep_dir) is None:
        return
    for name in {path.name.partition(".")[0] for path in folder.glob("[!.]*")}:
        top, busy = str(folder / name), folder / f"{name}{_BUSY}"
        if not _try_to_take(top, ""):
            with contextlib.suppress(FileNotFoundError):
                attempt_dir = sweep_dir / busy.read_text()
                if _is_running(attempt_dir, busy):
                    continue
                manifest = read_manifest(sweep_dir, name.rpartition("-")[0])
                if manifest and attempt_dir != sweep_dir and attempt_dir.is_dir():
                    Copy(sweep_dir, manifest, top).reset(attempt_dir / paths.FILES_DIR, False)
        # The marker first, so that half a copy is never taken for a whole one.
        for path in [*sorted(set(folder.glob(f"{name}.*")) - {busy}), top, busy]:
            remove_large(str(path))


def _try_to_take(top: str, holder: str) -> bool:
    try:
        with Path(top + _BUSY).open("x") as file:
            file.write(holder)
    except FileExistsError:
        return False
    return True


def _is_running(attempt_dir: Path, busy: Path) -> bool:
    try:
        start = read_record(attempt_dir / paths.START_FILE, Start)
    except (FileNotFoundError, ValueError):
        return time.time() - busy.stat().st_mtime < HEARTBEAT_EXPIRY_S
    is_ours = start.pid == os.getpid()
    has_ended = (attempt_dir / paths.RESULT_FILE).exists()
    return not has_ended and not is_ours and is_supervised(start, attempt_dir)
