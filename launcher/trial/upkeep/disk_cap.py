"""Keeps what a sweep's trials wrote within `max_disk_gb`.

Records, logs and metrics always stay, and so does all that the baseline and the finalists wrote.
Of the rest, what failed or was slowest goes first.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from knobsweep.base.sweep import paths
from knobsweep.base.sweep.store import StoredSweep, read_plan, read_sweep
from knobsweep.base.wording import counted, printable
from knobsweep.launcher.project.kinds import is_record

# What each ended attempt takes, as far as this process has looked.
_known_bytes: dict[Path, int] = {}


def keep_within_cap(sweep_dir: Path, attempt_dir: Path) -> None:
    """Call it when an attempt has ended."""
    if not any(_droppable(attempt_dir)):
        return
    ended = [path.parent for path in sweep_dir.glob(f"{paths.ATTEMPTS}/{paths.RESULT_FILE}")]
    for folder in set(ended) - _known_bytes.keys():
        _known_bytes[folder] = sum(size for _, size in _written(folder))
    excess = sum(_known_bytes[each] for each in ended) - read_plan(sweep_dir).max_disk_gb * 1e9
    if excess <= 0:
        return
    # Imported late, so that the first trial does not wait for the statistics.
    from knobsweep.analysis.verdict.standing import least_promising_first

    sweep = read_sweep(sweep_dir)
    for configuration in least_promising_first(sweep):
        for folder in sorted(each for each in ended if each.parent.name == configuration.id):
            _drop(folder)
            before, _known_bytes[folder] = _known_bytes[folder], sum(s for _, s in _written(folder))
            excess -= before - _known_bytes[folder]
            if excess <= 0:
                return


def keep_all_within_cap(sweep_dirs: list[Path], max_disk_gb: float) -> None:
    """For a series of sweeps, the latest first. It keeps all that its trials wrote."""
    room = max_disk_gb * 1e9
    for index, sweep_dir in enumerate(sweep_dirs):
        for result in sweep_dir.glob(f"{paths.ATTEMPTS}/{paths.RESULT_FILE}"):
            room -= sum(size for _, size in _droppable(result.parent))
            if index and room < 0:
                _drop(result.parent)


def dropped_text(sweep: StoredSweep) -> str | None:
    lists = list(sweep.directory.glob(f"{paths.ATTEMPTS}/{paths.DROPPED_FILE}"))
    if not lists:
        return None
    lines = [line for path in lists for line in path.read_text(encoding="utf-8").splitlines()]
    size_gb = sum(int(line.partition(" ")[0]) for line in lines) / 1e9
    return (
        f"To keep within max_disk_gb={sweep.plan.max_disk_gb:g}, {counted(len(lines), 'file')} "
        f"({size_gb:.2g} GB) of {counted(len(lists), 'slower trial')} were dropped. Each trial's "
        f"{paths.DROPPED_FILE} names them."
    )


def _drop(attempt_dir: Path) -> None:
    for path, size in list(_droppable(attempt_dir)):
        # Another job may be dropping the same.
        with contextlib.suppress(OSError):
            path.unlink()
            with (attempt_dir / paths.DROPPED_FILE).open("a", encoding="utf-8") as listing:
                print(size, printable(str(path.relative_to(attempt_dir))), file=listing)


def _droppable(attempt_dir: Path) -> Iterator[tuple[Path, int]]:
    written = _written(attempt_dir)
    return (file for file in written if not is_record(file[0].relative_to(attempt_dir)))


def _written(attempt_dir: Path) -> Iterator[tuple[Path, int]]:
    """Yield each file that the trainer wrote, with the bytes that it takes."""
    for top in (paths.WORK_DIR, paths.FILES_DIR):
        for folder, _, names in os.walk(attempt_dir / top):
            for path in (Path(folder, name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    if not path.is_symlink():
                        yield path, path.stat().st_blocks * 512
