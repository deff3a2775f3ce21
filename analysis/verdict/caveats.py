"""The gates that a winner passed only because they could not be applied."""

from collections.abc import Iterator

from knobsweep.analysis.records import VerdictRules
from knobsweep.analysis.verdict.rows import Row


def caveats_of(best: Row, rules: VerdictRules) -> Iterator[str]:
    check = best.quality
    if check is None:
        yield "Quality was not checked: the logs give none at the quality step."
    elif check.worse_by is None and check.axis == "steps":
        yield (
            "Quality was not checked: token counts are unknown, and its steps may hold other "
            "amounts than the baseline's. Set workload.log.tokens_per_step."
        )
    elif check.worse_by is None:
        yield f"Quality was not checked: no {check.name} of the baseline's is at equal tokens."
    if rules.memory_limit_mib and not (best.memory and best.memory.is_limited):
        yield "Its memory on the device is unknown, so the limit was not checked."
    if rules.min_tokens_per_s and not best.tokens_per_s:
        yield "It has no token rate, so the floor was not checked."
