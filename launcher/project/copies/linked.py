"""Notices when a linked file changes, since trials would then not have seen the same data."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator

from knobsweep.base.wording import listed
from knobsweep.launcher.project.frozen.manifest import Manifest, Stamp

# After each trial, the largest files are looked at, and the next of the others for this long.
_LARGEST_FILES = 500
_TIME_FOR_THE_REST_S = 0.1

_Linked = tuple[str, Stamp]


class LinkWatch:
    """Goes round the linked files of one manifest."""

    def __init__(self, manifest: Manifest) -> None:
        files = list(_linked_files(manifest))
        by_size = sorted(files, key=lambda file: -file[1][0])
        self._largest, self._rest = by_size[:_LARGEST_FILES], by_size[_LARGEST_FILES:]
        self._turns = itertools.cycle(self._rest)

    def changed(self) -> list[str]:
        deadline = time.monotonic() + _TIME_FOR_THE_REST_S
        turn = itertools.islice(self._turns, len(self._rest))
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, turn)
        return _changed(itertools.chain(self._largest, in_time))


def all_changed(manifest: Manifest) -> list[str]:
    return _changed(_linked_files(manifest))


def change_text(changed: list[str]) -> str:
    return (
        f"{listed(changed)} changed after the sweep began. Data and large files are linked, not "
        "copied, so trials may not all have read the same. Start a new sweep or, if no trial reads "
        "it, resume with --accept-changes. If the trainer writes it, list it in workload.shared."
    )


def _linked_files(manifest: Manifest) -> Iterator[_Linked]:
    unwatched = set(manifest.unwatched)
    for path, folder in manifest.folders.items():
        for name, stamp in folder.linked.items():
            if (file := f"{path}/{name}") not in unwatched:
                yield file, stamp


def _changed(files: Iterable[_Linked]) -> list[str]:
    changed = []
    for path, (size, modified_ns, _) in files:
        try:
            status = os.stat(path)
        except OSError:
            changed.append(path)
            continue
        if status.st_size != size or status.st_mtime_ns != modified_ns:
            changed.append(path)
    return changed
