"""What one micro-batch costs one device in training: a block, and the two ends of the model."""

from typing import NamedTuple

from knobsweep.workloads.predict.constants import TrainingStack
from knobsweep.workloads.predict.kernels import ceil_div
from knobsweep.workloads.predict.layouts import Precision, TrainingLayout
from knobsweep.workloads.predict.llm.block import (
    POINTWISE_KERNELS,
    Linear,
    attention_s,
    expert_exchange_s,
    linears,
    pointwise_values,
)
from knobsweep.workloads.predict.shapes import LlmShape
from knobsweep.workloads.predict.system import System

# A pointwise kernel's backward pass reads the gradient as well as the input.
_BACKWARD_TRAFFIC = 1.5
_TOKEN_ID_BYTES = 8


class Passes(NamedTuple):
    """Seconds for one micro-batch, forward and backward."""

    # One block, by cause.
    block: dict[str, float]
    block_s: float
    block_forward_s: float
    embedding_s: float
    # The output layer and the loss.
    head_s: float


def time_passes(
    shape: LlmShape, layout: TrainingLayout, seq_len: int, stack: TrainingStack, system: System
) -> Passes:
    device, network = system.device, system.network
    value_bytes = layout.bytes_per_activation
    queries = seq_len // layout.cp
    tokens = layout.micro_batch * queries
    shards = layout.tp if layout.sequence_parallel else 1

    block_linears = linears(shape, layout, tokens)
    matmul = _linears_s(block_linears, layout.precision, layout, system)
    attention = attention_s(
        shape, layout, stack, system, sequences=layout.micro_batch, queries=queries, keys=seq_len
    )
    traffic_bytes = tokens * pointwise_values(shape, layout, shards) * value_bytes
    traffic_bytes *= stack.pointwise_passes
    if layout.precision == "fp8":
        # Each input is read, and written as fp8 in both orientations.
        cast_values = sum(x.copies * x.rows * x.inputs for x in block_linears)
        traffic_bytes += cast_values * (value_bytes + 2)
    pointwise = (
        device.stream_s(traffic_bytes, POINTWISE_KERNELS),
        device.stream_s(_BACKWARD_TRAFFIC * traffic_bytes, 2 * POINTWISE_KERNELS),
    )

    stream_bytes = tokens * shape.hidden * value_bytes
    tp_group = network.group("tp", layout.tp, 1)
    if layout.sequence_parallel:
        sum_s = network.collective_s("all_gather", stream_bytes, tp_group)
        sum_s += network.collective_s("reduce_scatter", stream_bytes, tp_group)
    else:
        sum_s = network.collective_s("all_reduce", stream_bytes, tp_group)
    # A stack hides its share only inside a node, and as far as there are GEMMs to hide it behind.
    hidden_s = 2 * sum_s * (1 - stack.tp_exposed) if tp_group.nodes == 1 else 0.0
    tensor = [2 * sum_s - min(hidden_s, cover) for cover in matmul]
    # Keys and values pass round the ring beside attention; backward, so do their gradients.
    kv_bytes = 2 * layout.micro_batch * seq_len * shape.key_width(layout.tp) * value_bytes
    ring_s = network.collective_s("all_gather", kv_bytes, network.group("cp", layout.cp, layout.tp))
    context = (system.exposed_s(ring_s, attention[0]), system.exposed_s(2 * ring_s, attention[1]))
    expert_s = expert_exchange_s(shape, layout, system, tokens / shards, layout.tp * layout.cp)

    causes = {
        "matmul": matmul,
        "attention": attention,
        "pointwise": pointwise,
        "tensor parallel": tensor,
        "context parallel": context,
        "expert parallel": (expert_s, expert_s),
    }
    block = {cause: forward + backward for cause, (forward, backward) in causes.items()}
    forward_s = sum(forward for forward, _ in causes.values())
    is_full = layout.recompute == "full"
    repeats_attention = layout.recompute == "selective" and layout.attention == "unfused"
    block["recomputation"] = forward_s if is_full else attention[0] if repeats_attention else 0.0
    backward_s = sum(block.values()) - forward_s
    forward_wait_s = max(0.0, stack.host_s_per_layer - forward_s)
    backward_wait_s = max(0.0, (2 + is_full) * stack.host_s_per_layer - backward_s)
    block["host wait"] = forward_wait_s + backward_wait_s

    vocab = ceil_div(shape.vocab, layout.tp)
    head = _linears_s([Linear(tokens, shape.hidden, vocab)], layout.wide_precision, layout, system)
    loss_s = device.stream_s(tokens * vocab * stack.loss_bytes_per_logit, 4)
    embedding_s = device.stream_s(5 * stream_bytes, 2) + sum_s
    if device.sheet.host_bandwidth_gbytes_s:
        embedding_s += tokens * _TOKEN_ID_BYTES / (device.sheet.host_bandwidth_gbytes_s * 1e9)
    return Passes(
        block,
        sum(block.values()),
        forward_s + forward_wait_s,
        embedding_s,
        sum(head) + loss_s + sum_s,
    )


def _linears_s(
    layers: list[Linear], precision: Precision, layout: TrainingLayout, system: System
) -> tuple[float, float]:
    """Forward, and both gradients."""
    gemm_s, rate = system.device.gemm_s, system.device.sustained_flops(precision)
    value, weight = layout.bytes_per_activation, layout.bytes_per_weight
    # A weight's gradient is added to what earlier micro-batches left.
    accumulating = (value, value, 2 * layout.gradient_bytes)
    forward_s = backward_s = 0.0
    for rows, inputs, outputs, count in layers:
        forward_s += gemm_s(rows, outputs, inputs, rate, (value, weight, value), count)
        backward_s += gemm_s(rows, inputs, outputs, rate, (value, weight, value), count)
        backward_s += gemm_s(inputs, outputs, rows, rate, accumulating, count)
    return forward_s, backward_s
