"""The peak memory of a run, also where the log gives no unit."""

from dataclasses import dataclass, field

from knobsweep.analysis.logs.fields import MEMORY_KINDS, UNITS
from knobsweep.analysis.logs.run import Run
from knobsweep.analysis.logs.track import Track

_LIKELY_GIB_BELOW = 200
# As MiB this would be 2 TiB.
_BYTES_ABOVE = 2**21


@dataclass(frozen=True)
class Peak:
    column: str
    mib: float
    # From the column's values to MiB.
    factor: float = 1
    warnings: list[str] = field(default_factory=list)


def peak_memory(track: Track, run: Run) -> Peak | None:
    column = next((name for name in MEMORY_KINDS if name in run.peaks_mib), None)
    if not column:
        return None
    peak, key = run.peaks_mib[column], track.key_without_unit(column)

    def doubt(read_as: str, other: str) -> list[str]:
        return [
            f"`{key}` has no unit and was read as {read_as}. If it is in {other}, say so in a "
            f"format: `keys: {{{column}_{other.lower()}: {key}}}`."
        ]

    if key and peak > _BYTES_ABOVE:
        factor = UNITS["memory"]["bytes"]
        return Peak(column, peak * factor, factor, doubt("bytes", "KiB"))
    if key and peak < _LIKELY_GIB_BELOW and peak % 1:
        return Peak(column, peak, warnings=doubt("MiB", "GiB"))
    return Peak(column, peak)
