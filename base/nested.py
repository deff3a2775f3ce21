"""Nested mappings and lists, as a config holds them."""

import math
from collections.abc import Callable
from typing import Any


def merge(base: Any, update: Any) -> Any:
    """Hydra's merge: mappings merge key by key, and all else is replaced. Changes neither."""
    if isinstance(base, dict) and isinstance(update, dict):
        return base | {key: merge(base.get(key), value) for key, value in update.items()}
    return base if update == "???" and base is not None else update


def with_text_keys(value: Any, change: Callable[[float], Any] = lambda number: number) -> Any:
    """YAML allows keys such as `true`, and JSON does not. `change` is applied to each float."""
    if isinstance(value, dict):
        return {str(key): with_text_keys(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_text_keys(item, change) for item in value]
    return change(value) if isinstance(value, float) else value


def for_json(value: Any, infinity: Callable[[float], str] = str) -> Any:
    """Return plain values that JSON can hold. It has no infinity, so that becomes text."""
    return with_text_keys(value, lambda x: float(x) if math.isfinite(x) else infinity(x))
