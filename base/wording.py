"""Numbers and lists as the reports write them."""

import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

UNKNOWN = "n/a"
MAX_NAMES = 6
LONGEST_NAME = 56
_WIDEST_INTERVAL = 30


def number(value: float | None, digits: int = 4) -> str:
    """At least `digits` significant digits, and every digit before the point."""
    if value is None:
        return UNKNOWN
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e13:
        return f"{value:.{digits - 1}e}"
    if value == round(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def factor(value: float) -> str:
    """A ratio without its sign: 1.23, 1.004, 0.0041, 250."""
    if 0.0005 <= abs(value - 1) < 0.0095:
        return f"{value:.3f}"
    return f"{value:.2f}" if 0.1 <= value < 100 else number(value, 2)


def bounds_text(low: float | None, high: float | None) -> str:
    """The ends of a ratio's interval. Empty if it has none, or is too wide to mean anything."""
    if low is None or high is None or high > _WIDEST_INTERVAL * low:
        return ""
    return f"{factor(low)}–{factor(high)}"


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """`a, b and c`, cut short where the list is too long to read."""
    if len(names) > MAX_NAMES:
        names = [*names[: MAX_NAMES - 1], f"{len(names) - MAX_NAMES + 1:,} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def short_name(name: str, baseline_name: str, room: int = LONGEST_NAME) -> str:
    """Where the baseline's name does not fit, keep only the parts of `name` that differ from it."""
    if len(baseline_name) <= room:
        return name
    if name == baseline_name:
        return "baseline"
    own, shared = (re.split(r",(?=[\w./-]+=)", each) for each in (name, baseline_name))
    return ",".join(part for part in own if part not in shared) or name


def printable(text: str) -> str:
    """Replace the characters that would move a cursor, break a row or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in text)


def resume_command(sweep_dir: Path) -> str:
    return f"knobsweep resume {shlex.quote(str(sweep_dir))}"
