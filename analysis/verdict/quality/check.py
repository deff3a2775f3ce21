"""Tests each rival's quality against the tolerance, and prices it in work."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from types import MappingProxyType
from typing import Any, Literal

from knobsweep.analysis.stats.differences import Difference, Noise
from knobsweep.analysis.stats.intervals import ErrorBudget, exponential
from knobsweep.analysis.verdict.measures import Axis
from knobsweep.analysis.verdict.quality.curves import WIDEST_GAP, Curves, stretch_text
from knobsweep.analysis.verdict.quality.gaps import SAME_QUALITY, Gap

# The tolerance shrinks in step with what training gained, where that is less than this share.
_AMPLE_GAIN = 0.1
# One seed gives no noise to go by. Its luck is taken to be up to so many times the gap, but at
# most this share of the value, and half of what training gained. A reward has no such limit.
_LUCK_IN_GAPS, MOST_LUCK = 1.5, 0.03
# Nor is it less than so many standard errors.
_ERRORS = 2


@dataclass(frozen=True)
class QualityReading:
    """A configuration's quality at the one position that its comparison shows."""

    name: str
    better: Literal["higher", "lower"]
    value: float
    position: float
    axis: Axis
    held_out: bool
    # For a mean over a stretch that ends at `position`: where that begins.
    start: float | None = None

    @property
    def where(self) -> str:
        return stretch_text(self.axis, self.start or self.position, self.position)


@dataclass(frozen=True)
class QualityCheck:
    """How a rival's quality stands to the baseline's."""

    gap: Gap
    # As a share of the baseline's value. Above 0 is worse, whichever way the metric runs.
    worse_by: Difference
    # The distance from the mean to either bound. None with one repeat.
    reach: float | None
    # True if the repeats have one seed. `reach` is then an allowance for luck, and no interval.
    is_one_sample: bool = False

    @property
    def name(self) -> str:
        return self.gap.example.name

    @property
    def where(self) -> str:
        if not self.gap.is_at_equal_work:
            return "at the end of the runs"
        return stretch_text(self.gap.axis, self.gap.start, self.gap.end)

    @property
    def log_extra_work(self) -> Difference | None:
        """The logarithm of the work that it needs for the baseline's quality, as a ratio."""
        if self.gap.is_nil and self.gap.is_at_equal_work:
            return self.worse_by.times(0)
        return self.worse_by.times(1 / self.gap.slope) if self.gap.slope else None

    @property
    def extra_work(self) -> float | None:
        """The same as a share: 0.07 is 7% more."""
        logs = self.log_extra_work
        return exponential(logs.mean) - 1 if logs else None

    def allowed(self, tolerance: float) -> float:
        """Return the tolerance, lowered so that it stays small beside what training gained."""
        if self.gap.gain is None:
            return tolerance
        return min(tolerance, max(SAME_QUALITY, tolerance * self.gap.gain.share / _AMPLE_GAIN))

    def outcome(self, tolerance: float) -> Literal["within", "doubtful", "worse"]:
        """Say on which side of the tolerance it is. With one repeat, go by the mean."""
        mean, reach, allowed = round(self.worse_by.mean, 12), self.reach, self.allowed(tolerance)
        if self.gap.is_nil or mean + (reach or 0) <= allowed:
            return "within"
        # Readings that begin late understate the gain, which must not get a rival rejected.
        limit = allowed if self.gap.gain and self.gap.gain.is_whole else tolerance
        is_sure = reach is not None and mean - reach > limit
        # After less work, a worse value is to be expected.
        is_telling = self.gap.is_at_equal_work or self.gap.saw_more
        return "worse" if is_sure and is_telling else "doubtful"


def check_gaps(
    gaps: Mapping[str, Gap],
    budget: ErrorBudget,
    one_seed: Mapping[str, float] = MappingProxyType({}),
) -> dict[str, QualityCheck]:
    """Put bounds on each rival's gap. They hold for all the rivals together.

    `one_seed` has those whose repeats are one sample, each with the scatter along its curve.
    """
    # A rival that follows the baseline seed for seed has no noise, and says nothing of the others'.
    noisy = {key: gap.by_round for key, gap in gaps.items() if not (gap.is_nil or key in one_seed)}
    budget = replace(budget, size=len(noisy))
    series: dict[Any, dict[Any, float]] = {name: one for name, one in noisy.items() if len(one) > 1}
    pooled = Noise({None: {key: 0.0 for one in series.values() for key in one}, **series})
    checks = {}
    for name, gap in gaps.items():
        own = Noise({0: gap.ours, 1: gap.theirs}).difference(0, 1)
        if name not in noisy:
            # A GPU's kernels may still make one seed's runs differ.
            error = 0 if gap.is_nil else max(own.error or 0, one_seed[name])
            reach = max(_luck(gap), _ERRORS * error)
            checks[name] = QualityCheck(gap, own.without_noise(), reach, name in one_seed)
        elif name not in series or len(series) == 1:
            checks[name] = QualityCheck(gap, own, budget.reach(own, ends=1))
        else:
            # Pooling helps if rivals are equally noisy, and harms a quiet one among noisy ones.
            # So both are tried, each with half of the chance of error.
            both = (own, pooled.difference(name, None))
            narrower = min(both, key=lambda one: budget.reach(one) or 0)
            checks[name] = QualityCheck(gap, narrower, budget.reach(narrower))
    return checks


def _luck(gap: Gap) -> float:
    luck = 0.0 if gap.is_nil else _LUCK_IN_GAPS * abs(gap.mean)
    if gap.example.better == "higher" and not gap.example.held_out:
        return luck
    return min(luck, MOST_LUCK, gap.gain.share / 2 if gap.gain else luck)


def read_together(
    curves: Sequence[Curves], gaps: Sequence[Gap], axes: Sequence[Axis]
) -> list[QualityReading | None]:
    """Read all configurations at one position: the last that as many as possible have reached."""
    ends = Counter((gap.axis, gap.end) for gap in gaps if gap.is_at_equal_work)
    first = next((one for one in curves if one.metric), None)
    if first is None:
        return [None] * len(curves)
    if not ends and all(len(curve.values) == 1 for curve in first.on("steps").values()):
        return [_closing(one.of(first.metric), axes) for one in curves]
    if not ends:
        reading = _at_quality_step(first, axes)
        if reading is None:
            return [None] * len(curves)
        ends[reading.axis, reading.position] = 1
    # The shortest run's end suits most sweeps. The others are for sparse evaluations.
    places = dict.fromkeys([*sorted(ends)[:3], *(place for place, _ in ends.most_common(3))])
    starts = {(gap.axis, gap.end): gap.start for gap in gaps if gap.is_at_equal_work}
    columns = {
        place: [_read(one.of(first.metric), *place, starts.get(place)) for one in curves]
        for place in places
    }
    return columns[max(places, key=lambda place: (sum(map(bool, columns[place])), place[1]))]


def _closing(curves: Curves, axes: Sequence[Axis]) -> QualityReading | None:
    """Average the last values, wherever each run ended."""
    for axis in axes:
        if own := list(curves.on(axis).values()):
            value, end = fmean(x.values[-1] for x in own), fmean(x.positions[-1] for x in own)
            return QualityReading(own[0].name, own[0].better, value, end, axis, own[0].held_out)
    return None


def _at_quality_step(curves: Curves, axes: Sequence[Axis]) -> QualityReading | None:
    readings = (
        _read(curves, axis, curve.quality_position)
        for axis in axes
        for curve in curves.on(axis).values()
        if curve.quality_position is not None
    )
    return next(filter(None, readings), None)


def _read(
    curves: Curves, axis: Axis, position: float, start: float | None = None
) -> QualityReading | None:
    """Average the trials that have readings near `position`.

    One batch's loss says little, so a training loss is averaged from `start`, as it is judged.
    """
    near = [curve for curve in curves.on(axis).values() if curve.gap(position) <= WIDEST_GAP]
    if not near:
        return None
    first, start = near[0], None if near[0].held_out else start
    value = fmean(
        curve.mean_at([*(x for x in curve.positions if start and start <= x < position), position])
        for curve in near
    )
    return QualityReading(first.name, first.better, value, position, axis, first.held_out, start)
