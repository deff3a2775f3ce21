"""A DeepFlow file, read key by key so that each error names its key."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from knobsweep.base.errors import UserError, suggest
from knobsweep.base.typed import PositiveFloat, convert
from knobsweep.base.yaml_input import read_yaml

_REQUIRED: Any = object()
_QUANTITY = re.compile(r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*(.*)")
_UNIT = re.compile(r"(?:([kKMGT])i?)?([Bb])(?:/s|ps)?")


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._values = read_yaml(path)
        if not isinstance(self._values, dict):
            raise UserError(f"{path} must hold `key: value` lines, as DeepFlow's files do.")

    def find(self, key: str) -> Any:
        """None if it is absent or empty."""
        value, parts = self._values, key.split(".")
        for depth, part in enumerate(parts):
            if value is None:
                break
            if not isinstance(value, dict):
                raise self.error(f"{'.'.join(parts[:depth])} must be a mapping. Check its indents.")
            value = value.get(part)
        return value

    def get(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        value = self.find(key)
        if value is None:
            if default is _REQUIRED:
                raise self.error(f"the key {key} is missing. Add it.")
            return default
        try:
            return convert(value, kind, key)
        except UserError as error:
            raise self.error(str(error)) from None

    def size_bytes(self, key: str) -> float:
        """`400 Gb` is 50 × 2^30: DeepFlow's prefixes are powers of 1024, for bandwidths too."""
        text = str(self.get(key, str)).strip()
        quantity = _QUANTITY.fullmatch(text)
        unit = _UNIT.fullmatch(quantity[2] or "B") if quantity else None
        if quantity is None or unit is None:
            raise self.error(
                f"{key} has an unknown unit or form: '{text}'. Write a number, then B, KB, MB, GB "
                "or TB, with b in place of B for bits."
            )
        try:
            count: float = convert(float(quantity[1]), PositiveFloat, key)
        except (ValueError, UserError):
            raise self.error(f"{key} must be a number above 0, not '{text}'.") from None
        scale: int = 1024 ** " KMGT".index((unit[1] or " ").upper())
        return count * scale / (8 if unit[2] == "b" else 1)

    def unread_keys(self, section: str, known: Collection[str]) -> list[str]:
        """A warning for each key that may be a misspelling of an optional one."""
        return [
            f"{self.path}: {section}.{key} is ignored. {suggest(str(key), known)}"
            for key in self.get(section, dict[Any, Any], {})
            if key not in known
        ]

    def error(self, message: str) -> UserError:
        return UserError(f"{self.path}: {message}")
