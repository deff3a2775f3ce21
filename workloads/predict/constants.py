"""Every fitted constant but the devices' own, which stand in conf/hardware.

`python benchmarks/predictor_accuracy.py TABLES --fit` fits them again;
docs/predictor-accuracy.md says on what.
"""

from typing import TypeVar

import msgspec

from knobsweep.base.errors import UserError, suggest


class TrainingStack(msgspec.Struct, frozen=True, kw_only=True):
    """What a training framework makes of the hardware."""

    # Memory traffic of norms and activations, over that of fully fused kernels.
    pointwise_passes: float = 1.5
    # Memory traffic of the loss and its gradient: 6 if fused; this counts eight fp32 passes.
    loss_bytes_per_logit: float = 52.0
    # The fused attention kernel's rate at a head width of 128, as a share of a large GEMM's.
    attention_efficiency: float = 0.8
    # True if that kernel uses only instructions that every generation has.
    portable_attention: bool = False
    # The host needs this long to issue one layer's forward pass, and twice that for the backward.
    host_s_per_layer: float = 3e-4
    # The share of tensor-parallel communication that is not hidden behind GEMMs.
    tp_exposed: float = 1.0
    overlaps_dp: bool = True
    # Memory that is held for activations, over what they need.
    allocator_slack: float = 1.1
    # Buckets that data parallelism adds, in bytes for each parameter.
    dp_buffer_bytes: float = 0.0
    # True if sequence parallelism keeps gathered inputs, where Megatron gathers them again.
    keeps_gathered_inputs: bool = False
    # True if it runs with more pipeline stages than layers.
    allows_empty_stages: bool = False


class InferenceStack(msgspec.Struct, frozen=True, kw_only=True):
    """What a serving engine makes of the hardware."""

    pointwise_passes: float = 1.0
    attention_efficiency: float = 0.8
    portable_attention: bool = False
    # True if it sums through its peers' memory, with less latency than NCCL.
    custom_all_reduce: bool = True
    # Idle time between the kernels of one layer.
    gap_s_per_layer: float = 3e-5
    # Sampling and bookkeeping, for each sequence in each step.
    host_s_per_sequence: float = 1e-5
    # Paid once by a batch: copying the prompts in and setting up the decoder.
    setup_s: float = 2e-3
    # The share of the fp32 rate that decode attention reaches. None: it uses the tensor cores.
    decode_vector_share: float | None = None


class Constants(msgspec.Struct, frozen=True, kw_only=True):
    """The constants that all devices share, and those of each software stack."""

    # For a datasheet that does not give its own.
    compute_efficiency: float = 0.85
    memory_efficiency: float = 0.837
    kernel_overhead_s: float = 6e-6
    link_efficiency: float = 0.784
    intra_node_latency_s: float = 2.88e-6
    inter_node_latency_s: float = 5e-6

    # A tile that reuses each loaded value this many times runs at half the rate of a huge one.
    half_rate_reuse: float = 9.09
    # Filling and draining a tile's pipeline costs as much as this many more steps along k.
    tile_ramp_depth: float = 73.4
    # A kernel's arithmetic and memory times combine as a p-norm: 1 adds them, infinity is the
    # ideal roofline.
    roofline_sharpness: float = 2.46
    # Calls made back to back cannot come faster than this.
    launch_s: float = 7e-6
    # Launching one call and waiting for it.
    synchronize_s: float = 2.14e-5
    # Starting a collective, whatever its size.
    collective_launch_s: float = 2.13e-6
    # The weight of sqrt(latency × transfer time), the cost of filling a collective's pipeline.
    collective_ramp: float = 0.997
    # The host needs this long to issue one time step of an LSTM layer.
    lstm_step_s: float = 1.79e-5

    # The share of a benchmark's GEMM rate that is left in a whole model, at its power limit.
    sustained_share: float = 0.889
    # The share of its doubled peak that fp8 realises, beside 16 bits.
    fp8_share: float = 0.913
    # The softmax of one score costs as much as this much more head width.
    softmax_width: float = 13.8
    # The share of overlapped communication that still shows, as it takes SMs and bandwidth.
    overlap_cost: float = 0.198
    # Waiting for the slowest device lengthens a step by this share for each doubling of them.
    straggling: float = 0.00381

    training: dict[str, TrainingStack]
    inference: dict[str, InferenceStack]


CONSTANTS = Constants(
    training={
        "megatron_core": TrainingStack(pointwise_passes=4.33, tp_exposed=0.28),
        "megatron_2022": TrainingStack(
            pointwise_passes=1.0, tp_exposed=0.914, portable_attention=True, overlaps_dp=False
        ),
        # Eager like foundry_2023, with FlashAttention 2. No measurement checks it.
        "pytorch": TrainingStack(pointwise_passes=2.5, portable_attention=True),
        "foundry_2023": TrainingStack(
            loss_bytes_per_logit=35.2,
            pointwise_passes=2.62,
            attention_efficiency=0.421,
            portable_attention=True,
        ),
        "nanotron": TrainingStack(
            portable_attention=True,
            host_s_per_layer=0.00143,
            allocator_slack=1.25,
            dp_buffer_bytes=5.3,
            keeps_gathered_inputs=True,
            allows_empty_stages=True,
        ),
    },
    inference={
        "trtllm": InferenceStack(gap_s_per_layer=1.53e-5, host_s_per_sequence=1.21e-5),
        "trtllm_2023": InferenceStack(
            portable_attention=True,
            custom_all_reduce=False,
            gap_s_per_layer=4.02e-5,
            host_s_per_sequence=4.75e-6,
            decode_vector_share=0.148,
        ),
    },
)

Stack = TypeVar("Stack", TrainingStack, InferenceStack)


def find_stack(name: str, stacks: dict[str, Stack]) -> Stack:
    if name not in stacks:
        raise UserError(f"Bad value for knobs.stack: '{name}'. {suggest(name, stacks)}")
    return stacks[name]
