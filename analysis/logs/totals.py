"""Holds a rate against total ÷ time. A trainer's own rate may omit stalls, or be an average."""

from dataclasses import dataclass, field, replace

from knobsweep.analysis.logs.measures import Measure, filled, product, quotient
from knobsweep.analysis.logs.speeds import Work
from knobsweep.analysis.logs.steady import Steady, Warmup, tidy
from knobsweep.analysis.logs.timing import Timing

# The rate's own rounding.
_NEGLIGIBLE = 1e-3
# Below this a difference is no news, and a smoothed rate is as good a median as any.
_NOTABLE = 0.02


@dataclass(frozen=True)
class Rate:
    per_step: Measure
    steady: Steady
    # Whether the sustained figure is known from amounts and times, whatever rate was logged.
    is_total: bool = False
    warnings: list[str] = field(default_factory=list)


def checked_rate(
    rate: Measure | None, work: Work, warmup: Warmup, unit: str, is_per_device: bool = False
) -> Rate | None:
    """The rate as it is, where the amounts and times agree with it within their rounding."""
    timing = work.timing
    amount = work.amount or filled(product(rate, timing.timer))
    own = warmup.rate(rate, amount)
    if not (rate and own):
        return None
    single = quotient(amount, timing.timer or timing.clock)
    whole = quotient(amount, timing.clock) or single
    typical, total = warmup.rate(single, amount), warmup.rate(whole, amount)
    if not (single and whole and typical and total and warmup.is_as_late(total, own)):
        return Rate(rate, own)
    is_off = _differ(own.median, typical.median, _NOTABLE + single.value_error)
    is_sampled = bool(timing.timer) and not timing.is_every_step
    # One of the two may be for a device and the other for the job. The rate keeps its scope.
    scale = 1.0
    if is_per_device and _differ(own.median, typical.median, _NOTABLE):
        devices = _whole_multiple(typical.median / own.median)
        if not devices:
            return Rate(rate, own)
        scale, is_off = 1 / devices, False
    elif is_off and timing.is_every_step and (n := _whole_multiple(own.median / typical.median)):
        scale, is_off = n, False
    if is_sampled and (is_off or not timing.clock):
        # The time of some steps is not the total, and may be that of all since the line before.
        doubt = f"The logged {unit} is used, but {single.source} gives {typical.median:,.6g}."
        return Rate(rate, own, warnings=[doubt] if is_off else [])
    sustained = tidy(total.sustained * scale)
    if not is_off and not _differ(own.sustained, sustained, _NEGLIGIBLE + total.error):
        sustained = own.sustained
    warnings = []
    if is_off or _differ(own.sustained, sustained, _NOTABLE):
        figures = "median and sustained" if is_off else "sustained"
        warnings.append(
            f"The {figures} {unit} is total ÷ time ({whole.source}), because {rate.source} "
            f"disagrees: it gives {own.sustained:,.6g}."
        )
    if scale > 1:
        warnings.append(
            f"The logged {unit} is {scale:.0f} times {single.source}, so that count is taken to "
            "be for one device or micro-batch."
        )
    steady = replace(typical if is_off else own, sustained=sustained)
    return Rate(single if is_off else rate, steady, True, warnings)


def checked_step_time(step_time_s: Measure | None, timing: Timing, warmup: Warmup) -> Steady | None:
    """The sustained step time is the clock's, where that shows more than its rounding."""
    own = warmup.amount(step_time_s)
    total = warmup.amount(timing.clock) if timing.timer else None
    if own and total and warmup.is_as_late(total, own):
        is_off = _differ(own.sustained, total.sustained, _NEGLIGIBLE + total.error)
        return replace(own, sustained=total.sustained) if is_off else own
    return own


def _differ(left: float, right: float, share: float) -> bool:
    return max(left, right) > min(left, right) * (1 + share)


def _whole_multiple(ratio: float) -> float | None:
    nearest = round(ratio, 0)
    return nearest if nearest >= 2 and not _differ(ratio, nearest, _NOTABLE) else None
