"""Which knob did it: the steps from the baseline to the best, and a grid's main effects."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace

from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.analysis.verdict.intervals import Ratio, exponential
from knobsweep.analysis.verdict.noise import Difference, Noise, mean
from knobsweep.analysis.verdict.rows import Row
from knobsweep.analysis.verdict.settings import UNSET, Change, changes, overridden, varying


@dataclass(frozen=True)
class Step:
    """From one configuration to the next. The gain of several changes cannot be split."""

    before: str
    after: str
    changes: list[Change]
    gain: Ratio


@dataclass(frozen=True)
class Effect:
    """One value of a swept key against the baseline's, averaged over the rest of the grid."""

    change: Change
    gain: Ratio
    # Far apart if the key's effect depends on the other keys.
    least: float
    most: float


def steps_to_front(comparison: Comparison) -> list[Step]:
    """The finest path through the sweep on which each step keeps what the last one changed."""
    baseline, front = comparison.baseline, comparison.front
    if baseline is None or front is None or front.gain is None:
        return []
    goal = set(changes(baseline.settings, front.settings))
    stations = [
        (changed, row)
        for row in comparison.configurations
        if row.gain
        and (changed := set(changes(baseline.settings, row.settings)))
        and changed < goal
    ]
    path, reached = [baseline], set[Change]()
    for changed, row in sorted(stations, key=lambda station: len(station[0])):
        if reached < changed:
            path.append(row)
            reached = changed
    path.append(front)
    noise = comparison.judge.noise
    return [
        Step(
            before.name,
            after.name,
            changes(before.settings, after.settings),
            comparison.judge.family.ratio(noise.difference(after, before)),
        )
        for before, after in itertools.pairwise(path)
    ]


def main_effects(comparison: Comparison) -> list[Effect]:
    """Empty unless the sweep is a full grid over two keys or more."""
    rows = comparison.configurations
    choices = [overridden(row.configuration) for row in rows]
    keys = varying(choices)
    cells = {
        tuple(choice.get(key, UNSET) for key in keys): row
        for choice, row in zip(choices, rows, strict=True)
    }
    size = math.prod(len({cell[axis] for cell in cells}) for axis in range(len(keys)))
    if comparison.baseline is None or len(keys) < 2 or not size == len(cells) == len(rows):
        return []
    origin = next(iter(cells))
    pairs: dict[Change, list[tuple[Row, Row]]] = defaultdict(list)
    for axis, key in enumerate(keys):
        for cell, row in cells.items():
            partner = cells[(*cell[:axis], origin[axis], *cell[axis + 1 :])]
            if partner is not row and row.speedup and partner.speedup:
                pairs[Change(key, origin[axis], cell[axis])].append((row, partner))
    family = replace(comparison.judge.family, size=len(pairs))
    effects = []
    for change, matched in pairs.items():
        if found := _average_gain(matched, comparison.judge.noise):
            gain, each = found
            least, most = exponential(min(each)), exponential(max(each))
            effects.append(Effect(change, family.ratio(gain), least, most))
    return effects


def _average_gain(
    pairs: list[tuple[Row, Row]], noise: Noise
) -> tuple[Difference, list[float]] | None:
    """Over the rounds that hold every pair, so that each round averages the same cells."""
    rounds = set.intersection(*(set(row.log_speeds) for pair in pairs for row in pair))
    if not rounds:
        return None
    blocks = sorted(rounds)
    gaps = [[row.log_speeds[b] - partner.log_speeds[b] for b in blocks] for row, partner in pairs]
    gain = noise.average([mean(in_round) for in_round in zip(*gaps, strict=True)], len(pairs))
    return gain, [mean(gap) for gap in gaps]
