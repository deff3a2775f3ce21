"""The memory that training needs on its fullest device.

Activations are counted as by Korthikanti et al. 2022 (arXiv:2205.05198), with grouped queries,
gated MLPs and experts added: a GPT block keeps s·b·h·(34 + 5·a·s/h) bytes at 16 bits.
"""

from knobsweep.workloads.predict.constants import TrainingStack
from knobsweep.workloads.predict.layouts import TrainingLayout
from knobsweep.workloads.predict.llm.placement import Stage, Step
from knobsweep.workloads.predict.shapes import LlmShape

# The loss works on a copy of the logits in fp32.
_LOSS_BYTES_PER_LOGIT = 4


def block_bytes_per_token(
    shape: LlmShape, layout: TrainingLayout, seq_len: int, stack: TrainingStack
) -> tuple[float, float]:
    """What a block keeps until its backward pass, and what more it needs during that pass."""
    value_bytes, tp = layout.bytes_per_activation, layout.tp
    stream = shape.hidden / (tp if layout.sequence_parallel else 1)
    linear_inputs = shape.hidden if stack.keeps_gathered_inputs else stream
    values = 2 * stream + 2 * linear_inputs + 2 * (shape.query_width(tp) + shape.key_width(tp))
    values += shape.top_k * (shape.up_matrices + 1) * shape.ffn / tp
    if shape.experts > 1:
        values += 2 * shape.top_k * stream
    # Two dropout masks, of a byte a value.
    whole = values * value_bytes + 2 * stream
    scores = 0.0
    if layout.attention == "unfused":
        scores = shape.heads / tp * seq_len * (2 * value_bytes + 1)
    if layout.recompute == "full":
        return stream * value_bytes, whole + scores
    return (whole, scores) if layout.recompute == "selective" else (whole + scores, 0.0)


def sharded_parameters(stage: Stage, layout: TrainingLayout, step: Step) -> float:
    """One device's share, when ZeRO spreads each parameter over all the devices that use it."""
    copies = step.dp * layout.cp
    return (stage.common_parameters + stage.expert_parameters * layout.ep) / copies


def training_memory(
    shape: LlmShape,
    layout: TrainingLayout,
    step: Step,
    stages: tuple[Stage, Stage],
    stack: TrainingStack,
) -> dict[str, float]:
    """Bytes by use."""
    tokens = layout.micro_batch * step.seq_len // layout.cp
    kept, working = block_bytes_per_token(shape, layout, step.seq_len, stack)
    logits = shape.vocab / layout.tp * (layout.bytes_per_activation + _LOSS_BYTES_PER_LOGIT)
    pp, chunks, micro_batches = layout.pp, layout.interleave, step.micro_batches
    # Micro-batches whose activations a stage holds at once: the first, the last, and the logits.
    if pp == 1:
        first = last = losses = 1.0
    elif layout.schedule == "gpipe":
        first = last = losses = micro_batches
    elif chunks == 1:
        first, last, losses = min(pp, micro_batches), 1, 1
    else:
        first = min(pp + (pp - 1) / chunks, micro_batches)
        last, losses = min(pp - (pp - 1) / chunks, micro_batches), 1
    scale = tokens * stack.allocator_slack
    early = _state(stages[0], layout, step, stack)
    early["activations"] = scale * (first * stages[0].layers * kept + working)
    late = _state(stages[1], layout, step, stack)
    late["activations"] = scale * (last * stages[1].layers * kept + max(working, losses * logits))
    return early if sum(early.values()) > sum(late.values()) else late


def _state(
    stage: Stage, layout: TrainingLayout, step: Step, stack: TrainingStack
) -> dict[str, float]:
    whole, shard = stage.parameters, sharded_parameters(stage, layout, step)
    zero = layout.zero_stage
    # A sharded block is whole while it is in use, and the next is on its way.
    in_use = min(whole, shard + 2 * whole / max(1, stage.layers))
    buffers = whole * stack.dp_buffer_bytes if step.dp > 1 else 0.0
    return {
        "weights": (in_use if zero == 3 else whole) * layout.bytes_per_weight,
        "gradients": (in_use if zero >= 2 else whole) * layout.gradient_bytes + buffers,
        "optimizer": (shard if zero >= 1 else whole) * layout.bytes_per_optimizer_state,
    }
