"""What the training run itself shows: phases, utilisation, compile time and learning."""

from collections.abc import Iterator
from typing import Any

from knobsweep.base.protocol import Case
from knobsweep.workloads.gpt.learner import ProfiledLearner
from knobsweep.workloads.gpt.settings import GptConfig, GptShape
from knobsweep.workloads.lm.loop import PHASES, Run, Totals
from knobsweep.workloads.lm.settings import window_lengths


def seconds_case(name: str, section: str, value: float | None, **fields: Any) -> Case:
    return Case(
        name=name, metric="time", value=value, unit="s", better="lower", section=section, **fields
    )


def phase_cases(steady: Totals) -> Iterator[Case]:
    """Means over the steps after warm-up, so that they add up to the sustained step."""
    totals_s = dict(zip(PHASES, steady.phases_s, strict=True))
    totals_s["remaining"] = steady.seconds - sum(steady.phases_s)
    for name, total_s in totals_s.items():
        yield seconds_case(name, "Step", total_s / steady.steps, role="phase")


def flops_per_token(shape: GptShape, window_pattern: str) -> float:
    """Forward and backward through the matrices, and attention over the keys that are visible."""
    matrices = shape.depth * 12 * shape.d**2 + shape.vocabulary * shape.d
    mean_keys = sum(
        window - window * (window - 1) / (2 * shape.seq_len)
        for window in window_lengths(shape, window_pattern)
    )
    return 6 * matrices + 12 * shape.d * mean_keys


def rate_cases(
    steady: Totals, config: GptConfig, dtype: str, peaks_tflops: dict[str, float]
) -> Iterator[Case]:
    rate = steady.steps * config.shape.tokens_per_step / steady.seconds
    tflops = rate * flops_per_token(config.shape, config.knobs.window_pattern) / 1e12
    peak = peaks_tflops.get(dtype)
    for metric, value, unit, note in (
        ("rate", rate, "tokens/s", None),
        ("model compute", tflops, "TFLOP/s", None),
        (
            "MFU",
            peak and 100 * tflops / peak,
            "%",
            None if peak else f"MFU needs hardware.datasheet.peak_tflops.{dtype}",
        ),
    ):
        yield Case(
            name="training",
            metric=metric,
            value=value,
            unit=unit,
            better="higher",
            status="unavailable" if value is None else "ok",
            note=note,
            section="Training",
        )


def compile_case(run: Run, learner: ProfiledLearner) -> Case:
    """What the first step took beyond any other."""
    extra_s = run.first_step_s - run.last_step_s
    return seconds_case("compilation", "Set-up", extra_s, role="setup", note=learner.compile_note())


def outcome_cases(run: Run, learner: ProfiledLearner) -> Iterator[Case]:
    memory = learner.peak_memory()
    yield Case(
        name="training",
        metric="peak memory",
        value=memory.mib,
        unit="MiB",
        better="lower",
        section="Training",
    )
    for name, count in learner.cache_entries().items():
        yield Case(name=name, metric="entries", value=count, section="Caches")
    # No direction: a faster run has had more steps by its end.
    for name, bpb in (("before training", run.first_bpb), ("after training", run.last_bpb)):
        yield Case(
            name=name, metric="held-out loss", value=bpb, unit="bits/byte", section="Learning"
        )
