"""Turns plain config values into typed objects, with errors that name the key."""

import copy
import functools
import math
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from knobsweep.base.errors import UserError, suggest

T = TypeVar("T")

PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]
# A time of at most some 30 years, which dates and schedulers can still compute with.
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]

_BOOLEANS = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
}
_type_info: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of every typed config: immutable, and a misspelt key is an error."""


class SpeltFloat(float):
    """A number that prints as it was typed. `1.10` may be a rate to compute with, or a version."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def as_boolean(value: object) -> bool | None:
    """What `on`, `no`, `1` and the like mean, or None for anything else."""
    return _BOOLEANS.get(str(value).lower())


def convert(value: Any, target: type[T], where: str) -> T:
    """Validate `value` as `target`. `where` is its key, such as "knobs", for errors.

    `off` is accepted for a boolean, a number for text, and `3,7` or a lone item for a list.
    """
    meant = _as_meant(value, _type_info(target), where)
    try:
        return msgspec.convert(meant, target, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = _with_key_names(path.partition("`")[0], copy.deepcopy(meant), target)
        key = (where + path).lstrip(".") or "the config"
        problem = re.sub(r"`(.*?)`", r"\1", problem).replace("object", "mapping")
        raise UserError(f"Bad value for {key}: {problem[0].lower()}{problem[1:]}.") from None


def _with_key_names(path: str, value: Any, target: Any) -> str:
    """Replace the `[...]` in an error's path by the key at fault, found by trying each alone."""
    before, hidden, after = path.partition("[...]")
    if not hidden or "[" in before:
        return path
    mapping = functools.reduce(lambda node, name: node[name], before.split(".")[1:], value)
    for name, item in list(mapping.items()):
        mapping.clear()
        mapping[name] = item
        try:
            msgspec.convert(value, target, strict=False)
        except msgspec.ValidationError as error:
            if f"${path}`" in str(error):
                return f"{before}.{name}{after}"
    return path


def _as_meant(value: Any, info: inspect.Type, where: str) -> Any:
    if isinstance(info, inspect.Metadata):
        return _as_meant(value, info.type, where)
    if isinstance(info, inspect.UnionType):
        options = [option for option in info.types if not isinstance(option, inspect.NoneType)]
        if len(options) > 1 and isinstance(value, str) and not value.isdecimal():
            # As in `repeats`: a number, or one of a few words.
            options = [o for o in options if isinstance(o, inspect.LiteralType)] or options
        return value if value is None or len(options) > 1 else _as_meant(value, options[0], where)
    if isinstance(info, inspect.BoolType):
        return value if as_boolean(value) is None else as_boolean(value)
    if isinstance(info, inspect.StrType) and type(value) in (int, float, SpeltFloat):
        return str(value)
    if isinstance(value, SpeltFloat) and not isinstance(info, inspect.AnyType):
        value = float(value)
    if isinstance(info, inspect.FloatType) and type(value) is float and not math.isfinite(value):
        raise UserError(f"Bad value for {where}: expected a finite number, got {value}.")
    if isinstance(info, inspect.LiteralType) and value not in info.values:
        known = [str(option) for option in info.values]
        raise UserError(f"Bad value for {where}: '{value}'. {suggest(str(value), known)}")
    if isinstance(info, inspect.ListType | inspect.VarTupleType) and value is not None:
        return [_as_meant(item, info.item_type, where) for item in _items(value, info.item_type)]
    if isinstance(info, inspect.DictType) and isinstance(value, dict):
        return {
            _as_meant(key, info.key_type, where): _as_meant(item, info.value_type, f"{where}.{key}")
            for key, item in value.items()
        }
    if isinstance(info, inspect.StructType) and isinstance(value, dict):
        return _fields_as_meant(value, info, where)
    return value


def _items(value: Any, item_type: inspect.Type) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    # A comma separates numbers and choices, but may be part of free text such as a path.
    if isinstance(value, str) and not isinstance(item_type, inspect.StrType):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value]


def _fields_as_meant(value: dict[Any, Any], info: inspect.StructType, where: str) -> dict[str, Any]:
    fields = {field.encode_name: field.type for field in info.fields}
    converted = {}
    for name, item in value.items():
        key = f"{where}.{name}".lstrip(".")
        if name in fields:
            converted[name] = _as_meant(item, fields[name], key)
        elif info.forbid_unknown_fields:
            raise UserError(f"Unknown key {key}. {suggest(str(name), fields)}")
    return converted
