"""Which layouts are possible, and what each device of one holds.

Ranks are numbered as Megatron numbers them: tensor parallelism innermost, then context, data and
pipeline parallelism.
"""

import math
from typing import NamedTuple

from knobsweep.workloads.predict.constants import TrainingStack
from knobsweep.workloads.predict.errors import ImpossibleLayout, require_at_most, require_divides
from knobsweep.workloads.predict.kernels import ceil_div
from knobsweep.workloads.predict.layouts import LlmLayout, TrainingLayout
from knobsweep.workloads.predict.shapes import LlmShape

_SEQUENCES_PER_GPU = 8


class Step(NamedTuple):
    """The sizes that a training layout leaves to be worked out."""

    gpus: int
    dp: int
    batch_size: int
    seq_len: int
    micro_batches: int


class Stage(NamedTuple):
    """What one device of a pipeline stage holds."""

    layers: int
    # Those that every replica has a copy of, and those that expert parallelism spreads.
    common_parameters: float
    expert_parameters: float

    @property
    def parameters(self) -> float:
        return self.common_parameters + self.expert_parameters


def check_model_split(shape: LlmShape, layout: LlmLayout) -> None:
    shape.check()
    require_divides("knobs.tp", layout.tp, "model.heads", shape.heads)
    if layout.tp % shape.key_heads:
        require_divides("knobs.tp", layout.tp, "model.kv_heads", shape.key_heads)
    require_divides("knobs.ep", layout.ep, "model.experts", shape.experts)


def count_replicas(layout: LlmLayout, degrees: dict[str, int], default: int) -> int:
    """The data-parallel degree, given the other `degrees` by their keys."""
    replica_gpus = math.prod(degrees.values())
    dp = layout.dp or default
    if layout.gpus is not None:
        names = " × ".join(degrees)
        require_divides(names, replica_gpus, "knobs.gpus", layout.gpus)
        dp = layout.gpus // replica_gpus
        if layout.dp not in (None, dp):
            raise ImpossibleLayout(
                f"knobs.dp × {names} ({(layout.dp or 1) * replica_gpus}) differs from knobs.gpus "
                f"({layout.gpus}). Make them equal."
            )
    require_divides("knobs.ep", layout.ep, "knobs.dp", dp)
    return dp


def plan_step(
    shape: LlmShape, layout: TrainingLayout, stack: TrainingStack, gpus_per_node: int
) -> Step:
    """Raises ImpossibleLayout. With neither `gpus` nor `dp`, replicas fill one node."""
    check_model_split(shape, layout)
    if not stack.allows_empty_stages:
        require_at_most("knobs.pp", layout.pp, "model.layers", shape.layers)
    replica_gpus = layout.tp * layout.pp * layout.cp
    degrees = {"knobs.tp": layout.tp, "knobs.pp": layout.pp, "knobs.cp": layout.cp}
    dp = count_replicas(layout, degrees, max(layout.ep, gpus_per_node // replica_gpus))
    batch_size = layout.batch_size or _SEQUENCES_PER_GPU * dp * replica_gpus
    seq_len = layout.seq_len or shape.context_len
    require_divides("knobs.cp", layout.cp, "knobs.seq_len", seq_len)
    require_divides("knobs.dp", dp, "knobs.batch_size", batch_size)
    require_divides(
        "knobs.micro_batch", layout.micro_batch, "knobs.batch_size / knobs.dp", batch_size // dp
    )
    micro_batches = batch_size // dp // layout.micro_batch
    if layout.interleave > 1:
        if layout.pp == 1 or layout.schedule != "1f1b":
            raise ImpossibleLayout(
                f"knobs.interleave ({layout.interleave}) needs knobs.pp above 1 and the 1f1b "
                "schedule. Set it to 1."
            )
        chunks = layout.pp * layout.interleave
        require_at_most("knobs.pp × knobs.interleave", chunks, "model.layers", shape.layers)
        if micro_batches < layout.pp:
            raise ImpossibleLayout(
                f"knobs.interleave needs a micro-batch for each of the {layout.pp} stages, and a "
                f"replica has {micro_batches}. Raise knobs.batch_size or lower knobs.micro_batch."
            )
    return Step(dp * replica_gpus, dp, batch_size, seq_len, micro_batches)


def end_stages(shape: LlmShape, layout: LlmLayout) -> tuple[Stage, Stage]:
    """The first and the last stage; no other is fuller. Spare layers go to the early stages."""
    common: float = shape.attention_parameters(layout.tp)
    experts = shape.experts // layout.ep * shape.mlp_parameters / layout.tp
    if layout.ep == 1:
        common, experts = common + experts, 0.0
    table = shape.vocab * shape.hidden / layout.tp
    if layout.pp == 1 and not shape.tied_embeddings:
        table *= 2
    first, last = ceil_div(shape.layers, layout.pp), shape.layers // layout.pp
    return (
        Stage(first, first * common + table, first * experts),
        Stage(last, last * common + table, last * experts),
    )
