"""`repeats=auto`: which configurations are worth another trial."""

import math

from knobsweep.analysis.store import StoredSweep
from knobsweep.analysis.verdict.comparison import Comparison, compare
from knobsweep.analysis.verdict.rows import Row

MIN_REPEATS = 2
# A rival that can lead by no more than this share of the margin is not worth telling apart.
INDIFFERENCE = 0.25


def next_round(sweep: StoredSweep) -> list[str]:
    """The ids of the configurations for the next round; none once settled or out of rounds.

    Every round is judged afresh, so one that dropped out returns if its better fails a gate.
    """
    configurations = sweep.plan.configurations
    if len(sweep.rounds) >= sweep.plan.max_repeats:
        return []
    if not sweep.rounds:
        return [configuration.id for configuration in configurations]
    wanted = {row.configuration.id for one in compare([sweep]) for row in _runners(one)}
    # The baseline runs in every round of its group, whichever device that round lands on.
    groups = {one.group for one in configurations if one.id in wanted}
    return [
        one.id
        for one in configurations
        if one.id in wanted or (one.is_baseline and one.group in groups and _can_run(sweep, one.id))
    ]


def _can_run(sweep: StoredSweep, configuration_id: str) -> bool:
    statuses = {t.summary.status for t in sweep.trials if t.configuration.id == configuration_id}
    return not statuses & {"oom", "unavailable"}


def _runners(comparison: Comparison) -> list[Row]:
    if comparison.predicted:
        return []
    alive = [row for row in comparison.configurations if row.standing in ("eligible", "doubtful")]
    baseline = comparison.baseline
    if baseline is None or (baseline.standing != "eligible" and not baseline.log_speeds):
        # No verdict can come; the others still get their numbers and a spread.
        return [row for row in alive if len(row.trials) < MIN_REPEATS]
    if len(baseline.log_speeds) < MIN_REPEATS:
        return alive
    judge, verdict = comparison.judge, comparison.verdict
    margin = comparison.rules.margin
    open_rows = [
        row
        for row in alive
        if row is not baseline and not (row.speedup and row.speedup.rules_out(margin))
    ]
    leader = comparison.front
    if not (leader and leader.speedup and leader is not baseline and leader in open_rows):
        return open_rows
    if leader.speedup.value < 1 + margin:
        return open_rows
    indifference = math.log1p(margin * INDIFFERENCE)
    rivals = [
        row
        for row in open_rows
        if row is not leader and judge.may_lead_by(row, leader) > indifference
    ]
    return [leader, *rivals] if rivals or verdict.kind != "faster" else []
