"""The datasheets of the built-in hardware files, read without Hydra, and what fits on them."""

import functools
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

from knobsweep.base.datasheet import Datasheet
from knobsweep.base.nested import merge
from knobsweep.base.typed import convert
from knobsweep.base.yaml_input import parse_yaml

_FOLDER = resources.files("knobsweep.conf") / "hardware"
# As measured in Stas Bekman's Machine Learning Engineering: the driver offers 79.15 of 80 GiB, a
# CUDA context takes 0.55 GiB, and NCCL 1.5 GiB more.
_DRIVER_SHARE = 0.01
_CONTEXT_BYTES = 0.55 * 2**30
_NCCL_BYTES = 1.5 * 2**30
# Left free for fragmentation, and for the error of the estimate.
_MARGIN = 0.05


def safe_bytes(capacity_bytes: float, gpus: float) -> float:
    """The most that a run may need on each of `gpus` devices and be said to fit."""
    runtime_bytes = _CONTEXT_BYTES + (_NCCL_BYTES if gpus > 1 else 0)
    return max(0.0, (1 - _MARGIN) * ((1 - _DRIVER_SHARE) * capacity_bytes - runtime_bytes))


def part_key(name: str) -> str:
    """What spellings of one part's name have in common."""
    return re.sub(r"[^a-z0-9]|nvidia", "", name.lower())


def hardware_files() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the `datasheet` keys of each built-in file that has them."""
    for file in sorted(_FOLDER.iterdir(), key=str):
        name = file.name.removesuffix(".yaml")
        if name != file.name and (sheet := _hardware(name).get("datasheet")):
            yield name, sheet


def built_in_datasheets() -> dict[str, Datasheet]:
    """By the `part_key` of both the file's name and the part's."""
    found = {}
    for name, values in hardware_files():
        sheet = convert(values, Datasheet, "hardware.datasheet")
        found[part_key(name)] = found[part_key(sheet.name or name)] = sheet
    return found


def _hardware(name: str) -> Any:
    file = _FOLDER / f"{name}.yaml"
    values = parse_yaml(file.read_text(encoding="utf-8"), file.name)
    parents = [_hardware(parent) for parent in values.pop("defaults", []) if parent != "_self_"]
    return functools.reduce(merge, [*parents, values])
