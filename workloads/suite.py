"""The keys that every workload made of named parts has, and their checks. Imports no torch."""

import os
from collections.abc import Sequence
from pathlib import Path

from knobsweep.base.errors import UserError, suggest
from knobsweep.base.protocol import DeviceType
from knobsweep.base.typed import Settings, as_boolean


class SuiteOptions(Settings, frozen=True):
    # auto: the quick size on a CPU, the full size on a GPU.
    quick: str | bool | int = "auto"
    # The parts to leave out.
    skip: tuple[str, ...] = ()
    # The part whose main case the verdict ranks on. By default the first that runs.
    rank: str | None = None
    # A file that also gets the cases and facts.
    json: str | None = None

    def is_quick(self, device: DeviceType) -> bool:
        quick = device == "cpu" if self.quick == "auto" else as_boolean(self.quick)
        if quick is None:
            raise UserError(
                f"Bad value for workload.quick: '{self.quick}'. Use auto, true or false."
            )
        return quick

    def parts_to_run(self, parts: Sequence[str]) -> list[str]:
        """Those of `parts` that are not skipped, in their order."""
        skipped = [name for item in self.skip for name in item.replace(",", " ").split()]
        for name in skipped:
            if name not in parts:
                raise UserError(f"Unknown name '{name}' in workload.skip. {suggest(name, parts)}")
        kept = [name for name in parts if name not in skipped]
        if not kept:
            raise UserError("workload.skip leaves nothing to measure. Take a name out of it.")
        if self.rank is not None and self.rank not in kept:
            raise UserError(
                f"workload.rank is '{self.rank}', which is not a part that runs. "
                f"{suggest(self.rank, kept)}"
            )
        return kept


def user_path(value: str) -> Path:
    """With `~` expanded, which a shell leaves alone in `workload.json=~/out.json`."""
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises for an unknown user)


def output_path(key: str, value: str) -> Path:
    """Where `key` says to write. Refused now if writing it would fail after the measurements."""
    path = user_path(value)
    try:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        problem = None
        if path.is_dir() or value.endswith("/"):
            problem = "it is a folder"
        elif path.exists() and not path.is_file():
            problem = "it is not a plain file"
        elif not folder.is_dir():
            problem = f"{folder} is not a folder"
        elif not os.access(folder, os.W_OK | os.X_OK):
            problem = f"{folder} is not writable"
    except OSError as error:
        problem = error.strerror
    if problem:
        raise UserError(f"Cannot write {key}={value}: {problem}. Name another file.")
    return path
