"""Quality against training time, and the moment at which a trial reaches a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import stdev
from typing import Literal

import numpy as np

from knobsweep.analysis.stats.interpolation import NARROW_GAP, interpolate
from knobsweep.analysis.verdict.measures import SAMPLE_RATE, STEP_TIME, TOKEN_RATE, devices_behind
from knobsweep.analysis.verdict.quality.curves import Curve, curve_of, curve_over, curves_in
from knobsweep.base.sweep.store import Trial

# A default target is eased by this many standard deviations of the baseline's trials, so that an
# equal rival reaches it too, but no further than to what they reach in this share of their run.
_EASING_DEVIATIONS = 3
_EARLIEST_SHARE = 0.8
# A training loss jumps from batch to batch, so it is averaged over the last tenth of the way.
_SMOOTHING = 0.1


@dataclass(frozen=True)
class Arrival:
    # On the curve's axis. For "never" it is the curve's end, and for "early" its first reading.
    position: float
    # early: the first reading after the start already meets the target.
    kind: Literal["reached", "never", "early"]


def curve_over_time(trial: Trial, by_clock: bool, metric: str | None = None) -> Curve | None:
    """Return quality against seconds of training: by the clock, or else work over the rate."""
    summary = trial.summary
    logged = next((one for one in curves_in(summary) if metric in (None, one.name)), None)
    if by_clock and logged and logged.training_s:
        return curve_over(logged, logged.training_s)
    for measure in (STEP_TIME, TOKEN_RATE, SAMPLE_RATE):
        assert measure.axis
        value, over_work = measure.value(trial), curve_of(summary, measure.axis, metric)
        if value and over_work:
            per_s = math.exp(measure.log_speed(value)) * devices_behind(trial, measure)
            return replace(over_work, positions=[x / per_s for x in over_work.positions])
    return None


def arrival(curve: Curve, target: float) -> Arrival | None:
    """Find where the curve first meets the target. None if it has no reading after the start."""
    positions, costs = _costs(curve)
    if not len(costs):
        return None
    goal = target * curve.sign
    met = costs <= goal + 1e-12 * abs(goal)
    after = int(met.argmax())
    if not met[after]:
        return Arrival(float(positions[-1]), "never")
    if after == 0:
        return Arrival(float(positions[0]), "early")
    # The inverse of `interpolate` between the two readings.
    start, end = positions[after - 1 : after + 1]
    between = np.geomspace(start, end, 2 if end <= start * NARROW_GAP else 200)
    values = interpolate([start, end], costs[after - 1 : after + 1], between)
    return Arrival(float(np.interp(-goal, -values, between)), "reached")


def default_target(curves: Sequence[Curve]) -> float | None:
    """Return a quality that each of the baseline's curves reaches, near its end."""
    readings = [one for one in map(_costs, curves) if len(one[1])]
    if not readings:
        return None
    bests = [float(costs.min()) for _, costs in readings]
    sooner = max(
        np.interp(_EARLIEST_SHARE * positions[-1], positions, np.minimum.accumulate(costs))
        for positions, costs in readings
    )
    easing = _EASING_DEVIATIONS * stdev(bests) if len(bests) > 1 else 0
    return min(max(bests) + easing, float(sooner)) * curves[0].sign


def _costs(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Return the readings after the start, signed so that lower is better."""
    positions, costs = np.array(curve.positions), np.array(curve.values) * curve.sign
    positions, costs = positions[positions > 0], costs[positions > 0]
    if curve.held_out:
        return positions, costs
    # The small factor keeps rounding from moving a reading in or out of its window.
    first = positions.searchsorted(positions * (1 - _SMOOTHING) * (1 + 1e-9))
    sums, after = np.concatenate([[0], costs.cumsum()]), np.arange(1, len(costs) + 1)
    return positions, (sums[after] - sums[first]) / (after - first)
