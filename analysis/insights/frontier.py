"""The configurations that no other surely beats on speed, quality and memory at once."""

import numpy as np

from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.analysis.verdict.rows import Row

# Peaks within this share of each other, and so much more, count as equal.
_SAME_MEMORY, _SAME_MIB = 0.02, 32


def frontier(comparison: Comparison) -> list[Row]:
    """A row is beaten by one that is surely faster, and no worse in quality or memory.

    Quality within the tolerance counts as equal.
    """
    speedups = {
        row: row.speedup.value
        for row in comparison.configurations
        if row.speedup and is_placed(row) and "at most" not in row.bounds
    }
    rows, speeds = list(speedups), np.array(list(speedups.values()))
    tolerance = comparison.rules.quality_tolerance
    # With time to quality, the speed-up already has the quality in it.
    has_quality = not comparison.objective.counts_learning
    losses = np.array([r.check.worse_by.mean if r.check and has_quality else 0 for r in rows])
    has_memory = all(row.memory for row in rows)
    peaks = np.array([row.memory.peak_mib if row.memory and has_memory else 0 for row in rows])

    def is_beaten(index: int) -> bool:
        as_good = (losses <= losses[index] + tolerance) & (
            peaks <= peaks[index] * (1 + _SAME_MEMORY) + _SAME_MIB
        )
        fastest = int(np.where(as_good, speeds, 0).argmax())
        if speeds[fastest] <= speeds[index]:
            return False
        return (
            comparison.predicted or comparison.ranking.may_lead_by(rows[index], rows[fastest]) < 0
        )

    return [row for index, row in enumerate(rows) if not is_beaten(index)]


def is_placed(row: Row) -> bool:
    """Whether its figures are sure enough to beat another row, or to be beaten."""
    return not (row.faults or row.has_lasting_doubt or row.standing == "doubtful")
