"""Which method and rate each parameter gets, and how they change. The same for every backend."""

import math
from dataclasses import dataclass
from typing import Literal

from knobsweep.workloads.lm.settings import Knobs, Shape

ADAM_EPSILON = 1e-10
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_EPSILON = 1e-7
MOMENTUM_RAMP_STEPS = 300


@dataclass(frozen=True)
class Group:
    method: Literal["muon", "adamw"]
    rate: float
    # AdamW's. Muon's momentum and decay follow the schedule.
    betas: tuple[float, float] = (0.8, 0.95)
    # Output projections start at zero, so on the first step the loss does not depend on the layers'
    # scales. Their gradient is rounding error, which AdamW would turn into a full step of any sign.
    sits_out_first_step: bool = False

    def rate_at(self, schedule: "Schedule") -> float:
        if self.sits_out_first_step and schedule.is_first_step:
            return 0.0
        return self.rate * schedule.rate_factor


@dataclass(frozen=True)
class Schedule:
    """What one step uses. It depends on the step alone, or a faster run would learn otherwise."""

    is_first_step: bool
    rate_factor: float
    muon_momentum: float
    muon_decay: float


def schedule_at(step: int, max_steps: int | None) -> Schedule:
    """`step` counts from 0. With no last step in sight, rates and decay hold."""
    left = 1 - step / max_steps if max_steps else 1.0
    return Schedule(
        is_first_step=step == 0,
        rate_factor=min(1.0, 2 * left),
        muon_momentum=0.85 + 0.1 * min(1.0, step / MOMENTUM_RAMP_STEPS),
        muon_decay=0.2 * left,
    )


def group_of(name: str, shape: Shape, knobs: Knobs) -> Group:
    """The group of the parameter with that dotted name."""
    scale = shape.lr_scale
    s = scale * math.sqrt(768 / shape.d)
    match name.split("."):
        case ["embedding"] | [*_, "values"]:
            return Group("adamw", 0.6 * s)
        case ["x0_scales"]:
            return Group("adamw", 0.5 * s, (0.96, 0.95), sits_out_first_step=True)
        case ["residual_scales"]:
            return Group("adamw", 0.005 * s, sits_out_first_step=True)
        case ["head"] | [*_, "gate"]:
            return Group("adamw", 0.004 * s)
        case [*_, "qkv" | "abv" | "out" | "up" | "down"]:
            if knobs.optimizer == "muon":
                return Group("muon", 0.04 * scale)
            return Group("adamw", 0.001 * s, (0.9, 0.95))
        case _:
            # Hyena's filter and short convolution.
            return Group("adamw", 0.001 * scale)
