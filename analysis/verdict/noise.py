"""Differences between configurations and their standard errors. docs/verdict.md has the method."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# One value for each round in which a configuration was measured. The keys sort by time.
Series = Mapping[Any, float]

# Logs round their figures, so equal readings do not prove that there is no noise at all.
MIN_VARIANCE = 1e-5**2
# How often a sweep of equally noisy configurations has one taken out of the pool.
NOISY_ALPHA = 0.05
MAX_NOISY_PASSES = 3


@dataclass(frozen=True)
class Difference:
    """The mean of one series less that of another."""

    mean: float
    repeats: int
    # False if the two never ran in the same round.
    paired: bool
    # None with one repeat.
    error: float | None = None
    degrees: float = 0.0

    def reach(self, tail: float) -> float:
        """How far the truth lies beyond the mean, on one side, with probability `tail`."""
        return math.inf if self.error is None else self.error * t_quantile(self.degrees, tail)


@dataclass(frozen=True)
class _Pool:
    variance: float
    degrees: float


class Noise:
    """The trial-to-trial noise of the configurations of one comparison."""

    def __init__(self, series: Iterable[Series]) -> None:
        self._series = [one for one in series if len(one) > 1]

    @functools.cached_property
    def _within_rounds(self) -> _Pool:
        return _pool(self._series, blocked=True)

    @functools.cached_property
    def _across_rounds(self) -> _Pool:
        return _pool(self._series, blocked=False)

    def difference(self, first: Series, second: Series, averaged: int = 1) -> Difference:
        """`first` less `second`, each of whose values is a mean of `averaged` trials."""
        gaps = [value - second[key] for key, value in first.items() if key in second]
        samples = [gaps] if gaps else [list(first.values()), list(second.values())]
        estimate = mean(gaps) if gaps else mean(samples[0]) - mean(samples[1])
        repeats = min(map(len, samples))
        if repeats < 2:
            return Difference(estimate, repeats, bool(gaps))
        pool = self._within_rounds if gaps else self._across_rounds
        weight = 2 / repeats if gaps else sum(1 / len(sample) for sample in samples)
        pooled = max(pool.variance, MIN_VARIANCE) * weight / averaged
        own = sum(variance(sample) / len(sample) for sample in samples)
        # Noise beyond the pool's is known from this pair alone, and Satterthwaite's formula
        # lowers the degrees of freedom to match.
        excess = max(0.0, own - pooled)
        total = pooled + excess
        pool_degrees = max(pool.degrees, repeats - 1)
        degrees = total**2 / (pooled**2 / pool_degrees + excess**2 / (repeats - 1))
        return Difference(
            estimate, repeats, bool(gaps), math.sqrt(total), min(degrees, pool_degrees)
        )


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def variance(values: Sequence[float]) -> float:
    centre = mean(values)
    return sum((value - centre) ** 2 for value in values) / (len(values) - 1)


@functools.lru_cache(maxsize=4096)
def t_quantile(degrees: float, tail: float) -> float:
    # Imported late: a sweep with one repeat should not pay for SciPy.
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, tail))


def _pool(series: list[Series], blocked: bool) -> _Pool:
    """The residual variance, without the configurations that are plainly noisier than the rest."""
    squares, degrees = _residuals(series, blocked)
    for _ in range(MAX_NOISY_PASSES):
        noisy = _noisy(series, squares, degrees, blocked)
        if not noisy or len(series) - len(noisy) < 2:
            break
        series = [one for index, one in enumerate(series) if index not in noisy]
        squares, degrees = _residuals(series, blocked)
    return _Pool(sum(squares) / degrees if degrees else 0.0, degrees)


def _noisy(series: list[Series], squares: list[float], degrees: int, blocked: bool) -> set[int]:
    """Those that fail an F test against all the others."""
    from scipy.special import fdtrc

    count, total = len(series), sum(squares)
    noisy: set[int] = set()
    for index, one in enumerate(series if count > 2 else ()):
        # The round means absorb a share of each configuration's own noise.
        own = squares[index] * (count / (count - 1) if blocked else 1)
        own_degrees = len(one) - 1
        rest_degrees = degrees - own_degrees
        if rest_degrees < 2:
            continue
        ratio = own / own_degrees / max((total - own) / rest_degrees, MIN_VARIANCE)
        if ratio > 2 and fdtrc(own_degrees, rest_degrees, ratio) < NOISY_ALPHA / count:
            noisy.add(index)
    return noisy


def _residuals(series: list[Series], blocked: bool) -> tuple[list[float], int]:
    """Each series' residual sum of squares, and their degrees of freedom.

    Recursive residuals give the two-way analysis of variance in one pass, exactly so where
    configurations only drop out, and a little on the high side where some skip a round.
    """
    rounds: dict[Any, list[tuple[int, float]]] = defaultdict(list)
    for index, one in enumerate(series):
        for key, value in one.items():
            rounds[key].append((index, value))
    levels, seen, squares = [0.0] * len(series), [0] * len(series), [0.0] * len(series)
    degrees = 0
    for key in sorted(rounds):
        known = [(i, value - levels[i], seen[i] / (seen[i] + 1)) for i, value in rounds[key]]
        weights = [weight for _, _, weight in known if weight]
        drift = 0.0
        degrees += len(weights)
        if blocked and weights:
            drift = sum(surprise * weight for _, surprise, weight in known) / sum(weights)
            degrees -= 1
        for index, surprise, weight in known:
            squares[index] += weight * (surprise - drift) ** 2
            seen[index] += 1
            levels[index] += (surprise - drift) / seen[index]
    return squares, degrees
