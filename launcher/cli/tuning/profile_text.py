"""A profile on one screen, and as JSON."""

from collections.abc import Sequence

from knobsweep.analysis.report.document import (
    Bars,
    Block,
    Bullets,
    Column,
    Heading,
    Paragraph,
    table,
)
from knobsweep.base.wording import counted, factor, listed, number
from knobsweep.launcher.compose.overrides import spelling
from knobsweep.launcher.tuning.offers import Offer, advice_for
from knobsweep.launcher.tuning.profile import Profile

# A bound beyond this would be read as a promise, and no knob makes most of a step vanish.
_MOST_TELLING_BOUND = 4
_NAMED_PHASES = 3


def time_blocks(profile: Profile) -> list[Block]:
    """Where a step's time goes."""
    blocks: list[Block] = [Heading("Where a step's time goes"), Paragraph(_pace(profile))]
    if not profile.phases_s:
        why = profile.fact("aside") or "it saw too few steps; give it more time"
        return [*blocks, Paragraph(f"The probe has no phases of this trainer: {why}.", "unsure")]
    phases_s, step_s = profile.phases_s, sum(profile.phases_s.values())
    shown = table(
        Column("phase", list(phases_s), is_text=True),
        Column("ms", [number(1000 * seconds, 3) for seconds in phases_s.values()]),
        Column("share", [f"{seconds / step_s:.0%}" for seconds in phases_s.values()]),
    )
    bars = Bars(list(phases_s), {"step": list(phases_s.values())})
    advice = advice_for(profile)
    return [
        *blocks,
        Paragraph(_setting(profile), "quiet"),
        bars,
        shown,
        *[Bullets(advice)] * bool(advice),
    ]


def offer_blocks(offers: Sequence[Offer]) -> list[Block]:
    if not offers:
        return [Paragraph("The profile shows nothing that a known knob could speed up.")]
    lines = [f"{setting_text(offer)}: {offer.why}. {_reach(offer)}." for offer in offers]
    return [Heading("Worth a try"), Bullets(lines)]


def brief_time_blocks(profile: Profile) -> list[Block]:
    """A reminder of where the time goes, for the end of a long search."""
    longest = sorted(profile.phases_s.items(), key=lambda phase: -phase[1])[:_NAMED_PHASES]
    shares = [f"{name} ({seconds / (profile.step_s or 1):.0%})" for name, seconds in longest]
    if not shares:
        return []
    return [Paragraph(f"Most of a step goes to {listed(shares)}."), Bullets(advice_for(profile))]


def _reach(offer: Offer) -> str:
    if offer.most_gain > _MOST_TELLING_BOUND:
        return f"It bears on {1 - 1 / offer.most_gain:.0%} of a step"
    return f"At most {factor(offer.most_gain)}×"


def setting_text(offer: Offer) -> str:
    values = ",".join(map(spelling, offer.values))
    if offer.option is None:
        return f"knobs.{offer.name}={values}"
    return offer.option + values if offer.option.endswith("=") else offer.option


def profile_json(profile: Profile, offers: Sequence[Offer]) -> dict[str, object]:
    summary = profile.summary
    return {
        "steps": profile.steps or summary.steps,
        "step_time_s": profile.step_s,
        "samples_per_s": summary.sustained_samples_per_s,
        "tokens_per_s": summary.sustained_tokens_per_s,
        "startup_s": summary.startup_s,
        "peak_memory_mib": summary.peak_memory_mib,
        "phases_s": profile.phases_s,
        "facts": summary.facts,
        "advice": advice_for(profile),
        "suggestions": [
            {
                "knob": offer.name,
                "option": offer.option,
                "values": offer.values,
                "evidence": offer.why,
                "most_gain": offer.most_gain,
            }
            for offer in offers
        ],
    }


def _pace(profile: Profile) -> str:
    summary = profile.summary
    # In reinforcement learning, the log's steps are those of the environment.
    step = "optimizer update" if profile.fact("environment") else "step"
    parts = [counted(profile.steps or summary.steps, step)]
    parts[0] += f" of {number(1000 * profile.step_s, 3)} ms" if profile.step_s else ""
    rates = {"samples": summary.sustained_samples_per_s, "tokens": summary.sustained_tokens_per_s}
    parts += [f"{number(rate, 3)} {unit}/s" for unit, rate in rates.items() if rate]
    parts += (
        [f"{number(summary.peak_memory_mib, 3)} MiB at most"] if summary.peak_memory_mib else []
    )
    return f"{', '.join(parts)}. Starting and ending took {profile.overhead_s:.1f} s."


def _setting(profile: Profile) -> str:
    fact, ranks = profile.fact, profile.summary.ranks or 1
    parameters, autocast = fact("parameters"), fact("autocast")
    parts = [
        fact("model"),
        isinstance(parameters, int) and f"{parameters:,} parameters in {fact('parameter_dtype')}",
        autocast not in (None, "off") and f"autocast to {autocast}",
        fact("compiled_graphs") and "compiled",
        fact("optimizer") and f"{'fused ' * bool(fact('fused_optimizer'))}{fact('optimizer')}",
        fact("workers") is not None and f"{fact('workers')} loader workers",
        ranks > 1 and f"{ranks} ranks",
        f"torch {fact('torch')} on {fact('device')}",
    ]
    return ", ".join(str(part) for part in parts if part) + "."
