"""The datasheets of the built-in hardware files, read without Hydra."""

import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

from knobsweep.base.datasheet import Datasheet
from knobsweep.base.typed import convert
from knobsweep.base.yaml_input import parse_yaml

_FOLDER = resources.files("knobsweep.conf") / "hardware"


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, at every depth."""
    result = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if is_nested else value
    return result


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


def _hardware(name: str) -> dict[str, Any]:
    file = _FOLDER / f"{name}.yaml"
    values = parse_yaml(file.read_text(encoding="utf-8"), file.name)
    inherited: dict[str, Any] = {}
    for parent in values.pop("defaults", []):
        if parent != "_self_":
            inherited = merged(inherited, _hardware(parent))
    return merged(inherited, values)
