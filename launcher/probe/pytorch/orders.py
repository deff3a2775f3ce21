"""What the launcher asks of the probe."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field

from .. import ORDERS_VARIABLE


@dataclass(frozen=True)
class Orders:
    # Stop the trainer after so much work, by the whole job.
    steps: int | None = None
    samples: int | None = None
    tokens: int | None = None
    # Or before so many seconds have passed since the trial began.
    within_s: float | None = None
    # Or so many seconds after its first step, though not before so many steps.
    training_s: float | None = None
    least_steps: int = 0
    # The values of `knobs.torch`.
    knobs: dict[str, object] = field(default_factory=dict)
    # Whether to stop a trainer on which one of those has no effect.
    needs_knobs: bool = False
    # The round's seed, if the probe is to give it to the trainer.
    seed: int | None = None

    @classmethod
    def from_environment(cls) -> Orders:
        return cls(**json.loads(os.environ.get(ORDERS_VARIABLE, "{}")))
