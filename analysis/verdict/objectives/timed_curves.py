"""The curves on which the objectives that count learning are ranked."""

from collections.abc import Iterator, Sequence

from knobsweep.analysis.verdict.groups import ConfigurationTrials
from knobsweep.analysis.verdict.quality.arrival import curve_over_time
from knobsweep.analysis.verdict.quality.curves import Curve
from knobsweep.base.sweep.store import Trial


class TimedCurves:
    """Each trial's quality against its training time, by one metric and one kind of time."""

    def __init__(self, members: Sequence[ConfigurationTrials]) -> None:
        # The baseline, unless it has no metric.
        self.reference = next((one for one in members if one.curves.metric), members[0])
        self.metric = self.reference.curves.metric
        trials = [trial for member in members for trial in member.ok_trials]
        logged = [(one.summary.clock, one.summary.quality_curve) for one in trials]
        self.is_by_clock = all(clock and curve.training_s for clock, curve in logged if curve)
        self._by_id = {id(t): curve_over_time(t, self.is_by_clock, self.metric) for t in trials}
        self.all = list(filter(None, self._by_id.values()))

    def get(self, trial: Trial) -> Curve | None:
        return self._by_id.get(id(trial))

    def of(self, member: ConfigurationTrials) -> list[Curve]:
        return list(filter(None, map(self.get, member.ok_trials)))

    def caveats(self) -> Iterator[str]:
        if not all(curve.held_out for curve in self.all):
            yield f"{self.metric} is not marked as held-out, so overfitting would count as a gain."
