"""Lengths of time as people write them: 40s, 90m, 2h, 1h30m."""

import math
import re

from knobsweep.base.errors import UserError

_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = (
    r"(\d+(?:\.\d*)?|\.\d+) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) ?"
)


def parse_duration(text: str, key: str) -> float:
    """Return the seconds. `key` names the value in errors."""
    typed = text.strip().lower()
    parts = re.findall(_PART, typed) if re.fullmatch(f"(?:{_PART})+", typed) else []
    seconds = sum(float(number) * _UNITS_S[unit[0]] for number, unit in parts)
    if not 0 < seconds < math.inf:
        raise UserError(f"Bad value for {key}: '{text}'. Write a time with its unit: 40s, 90m, 2h.")
    return seconds


def duration_text(seconds: float) -> str:
    """Write a time so that `parse_duration` reads it, rounded up to what matters."""
    if seconds < 120:
        return f"{math.ceil(seconds)}s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    if hours >= 100:
        return f"{math.ceil(seconds / 3600)}h"
    return f"{hours}h" * (hours > 0) + f"{minutes}m" * (minutes > 0)


def time_text(seconds: float) -> str:
    """Write a measured or estimated time, to about a hundredth of it."""
    if seconds < 100:
        return f"{seconds:.3g}s"
    if seconds < 3600:
        return "{}m{:02d}s".format(*divmod(round(seconds), 60))
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours}h{minutes:02d}m" if hours < 100 else f"{seconds / 3600:,.0f}h"


def seconds_text(seconds: float) -> str:
    """Write 300, not 300.0: trainers call int() on it."""
    return str(int(seconds)) if seconds == int(seconds) else str(seconds)
