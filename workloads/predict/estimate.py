"""What every mode answers with, and what each of its figures is called."""

from typing import Any, Literal, NamedTuple

import msgspec

from knobsweep.workloads.predict.kernels import GIB


class Label(NamedTuple):
    text: str
    unit: str = ""
    better: Literal["higher", "lower"] | None = None


LABELS = {
    "total_time_s": Label("Total time", "s", "lower"),
    "tokens_per_s": Label("Throughput", "tokens/s", "higher"),
    "tflops_per_gpu": Label("Rate per GPU", "TFLOP/s", "higher"),
    "mfu_percent": Label("MFU", "%", "higher"),
    "cost_per_billion_tokens": Label("Cost per billion tokens", "$", "lower"),
    "gpus": Label("GPUs"),
    "batch_size": Label("Batch size"),
    "parameters": Label("Parameters"),
    "prefill_s": Label("Prefill time", "s", "lower"),
    "decode_s": Label("Decode time", "s", "lower"),
    "time_to_first_token_s": Label("Time to first token", "s", "lower"),
    **{
        f"decode_{point}_{scope}tokens_per_s": Label(
            f"Decode rate at {point}, {words}", "tokens/s", "higher"
        )
        for scope, words in (("sequence_", "per sequence"), ("", "batch × replicas"))
        for point in ("start", "middle", "end")
    },
    "energy_j": Label("Energy", "J", "lower"),
    "memory_gib": Label("Memory per device", "GiB", "lower"),
    "weights_gib": Label("Weights per device", "GiB"),
    "gradients_gib": Label("Gradients per device", "GiB"),
    "optimizer_gib": Label("Optimizer state per device", "GiB"),
    "activations_gib": Label("Activations per device", "GiB"),
    "kv_cache_gib": Label("KV cache per device", "GiB"),
    "kv_cache_prompt_gib": Label("KV cache per device after prefill", "GiB"),
    "kv_cache_replica_gib": Label("KV cache per replica", "GiB"),
}


class Estimate(msgspec.Struct, frozen=True, kw_only=True):
    """One prediction."""

    mode: Literal["gemm", "lstm", "training", "inference"]
    # Seconds by cause. They add up to the total.
    phases: dict[str, float]
    # By the keys of LABELS. Unknown is None.
    figures: dict[str, float | None]
    # Bytes on the fullest device, by use.
    memory: dict[str, float]
    capacity_bytes: float | None

    @property
    def total_s(self) -> float:
        return sum(self.phases.values())

    @property
    def memory_bytes(self) -> float:
        return sum(self.memory.values())

    @property
    def fits(self) -> bool | None:
        return None if self.capacity_bytes is None else self.memory_bytes <= self.capacity_bytes

    @property
    def memory_warning(self) -> str | None:
        if self.capacity_bytes is None or self.fits:
            return None
        largest = max(self.memory, key=self.memory.__getitem__)
        return (
            f"It does not fit: a device needs {self.memory_bytes / GIB:,.1f} GiB of memory and has "
            f"{self.capacity_bytes / GIB:,.4g} GiB. {_REMEDIES[largest]}"
        )

    def all_figures(self) -> dict[str, float | None]:
        return {
            "total_time_s": self.total_s,
            **self.figures,
            "memory_gib": self.memory_bytes / GIB,
            **{f"{use}_gib": size / GIB for use, size in self.memory.items()},
        }

    def as_json(self) -> dict[str, Any]:
        head = {"predicted": True, "mode": self.mode}
        return {**head, **self.all_figures(), "fits": self.fits, "breakdown_s": self.phases}


_REMEDIES = {
    "weights": "The weights take most: spread the model over more devices.",
    "gradients": "The gradients take most: spread or shard them over more devices.",
    "optimizer": "The optimizer state takes most: spread or shard it over more devices.",
    "activations": "The activations take most: pass fewer or shorter sequences at a time.",
    "kv_cache": "The KV cache takes most: lower the batch size, or use more devices.",
}
