"""The configurations that no other beats on speed, quality and memory at once."""

import bisect
from collections.abc import Sequence

from knobsweep.analysis.verdict.rows import Row

Costs = tuple[float, float, float]


def mark_frontier(rows: Sequence[Row], quality_tolerance: float) -> None:
    """Quality within the tolerance counts as equal, and so does memory to three digits."""
    ranked = [row for row in rows if row.speedup and not (row.faults or row.quality_obstacle)]
    has_memory = all(row.memory for row in ranked)

    def costs(row: Row) -> Costs:
        assert row.speedup
        loss = (row.quality.worse_by if row.quality else None) or 0.0
        memory = float(f"{row.memory.peak_mib:.3g}") if has_memory and row.memory else 0.0
        return (-row.speedup.value, loss if abs(loss) > quality_tolerance else 0.0, memory)

    frontier = undominated([costs(row) for row in ranked])
    for row in ranked:
        row.on_frontier = costs(row) in frontier


def undominated(points: Sequence[Costs]) -> set[Costs]:
    """The points than which no other is as low in every cost. A sweep over the first cost."""
    kept = set()
    # The best (second, third) pairs so far: the second cost rises as the third falls.
    stairs: list[tuple[float, float]] = []
    for point in sorted(set(points)):
        step = point[1:]
        index = bisect.bisect_right(stairs, step)
        if index and stairs[index - 1][1] <= step[1]:
            continue
        kept.add(point)
        end = index
        while end < len(stairs) and stairs[end][1] >= step[1]:
            end += 1
        stairs[index:end] = [step]
    return kept
