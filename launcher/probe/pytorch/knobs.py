"""The `knobs.torch.*` knobs: how each is applied, and how it proves that it took effect.

A knob is applied when torch has been imported, or to each model before its first call, by when the
trainer has made its own settings.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree
from torch.utils.data import DataLoader, IterableDataset

from .facts import TORCH_VERSION, has_glibc

_NEEDS_CUDA = "it matters only on a CUDA device"
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Seen(NamedTuple):
    """What the trainer has really run."""

    facts: dict[str, Any]
    modules: list[nn.Module]


class Knob:
    def __init__(self, value: Any) -> None:
        self.value = value

    def at_import(self) -> None:
        """Change torch, before the trainer uses it."""

    def at_first_call(self, model: nn.Module) -> None:
        """Change a model with weights, or a setting that the trainer may have made."""

    def objection(self, seen: Seen) -> str | None:
        """Say why the knob has not taken effect, or return None if it has."""
        raise NotImplementedError

    def _differs(self, found: object) -> str | None:
        return None if found == self.value else f"the trainer runs with {found}"


class LoaderKnob(Knob):
    fact = ""

    def at_import(self) -> None:
        original = DataLoader.__init__

        @functools.wraps(original)
        def init(loader: Any, *args: Any, **kwargs: Any) -> None:
            original(loader, *args, **kwargs)
            self.change(loader)

        DataLoader.__init__ = init  # type: ignore[method-assign,assignment]

    def change(self, loader: Any) -> None:
        raise NotImplementedError

    def objection(self, seen: Seen) -> str | None:
        if self.fact not in seen.facts:
            return "no DataLoader feeds the model"
        return self._differs(seen.facts[self.fact])


class Workers(LoaderKnob):
    fact = "workers"

    def change(self, loader: Any) -> None:
        if not isinstance(loader.dataset, IterableDataset):
            loader.num_workers = self.value
            loader.prefetch_factor = (loader.prefetch_factor or 2) if self.value else None
            if not self.value:
                # These need workers, and a loader does not let the first be assigned.
                vars(loader).update(persistent_workers=False, timeout=0)
                loader.multiprocessing_context = None

    def objection(self, seen: Seen) -> str | None:
        if seen.facts.get("iterable_dataset") and super().objection(seen):
            return "each worker would repeat an IterableDataset that does not share itself out"
        return super().objection(seen)


class PersistentWorkers(LoaderKnob):
    fact = "persistent_workers"

    def change(self, loader: Any) -> None:
        vars(loader)["persistent_workers"] = self.value and loader.num_workers > 0

    def objection(self, seen: Seen) -> str | None:
        lacks_workers = self.value and seen.facts.get("workers") == 0
        return "the loader has no workers" if lacks_workers else super().objection(seen)


class PinMemory(LoaderKnob):
    fact = "pin_memory"

    def change(self, loader: Any) -> None:
        loader.pin_memory = self.value

    def objection(self, seen: Seen) -> str | None:
        is_idle = self.value and seen.facts["device"] != "cuda"
        return _NEEDS_CUDA if is_idle else super().objection(seen)


class FusedOptimizer(Knob):
    def at_import(self) -> None:
        for kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
            # Before torch 2.4, it raises for weights on a CPU.
            has_kernel = TORCH_VERSION >= (2, 4) or torch.cuda.device_count()
            if has_kernel and "fused" in inspect.signature(kind.__init__).parameters:
                self._force(kind)

    def _force(self, kind: Any) -> None:
        original = kind.__init__

        @functools.wraps(original)
        def init(*args: Any, **kwargs: Any) -> None:
            # False would also turn off the `foreach` that torch chooses by default.
            choice = {"fused": True, "foreach": None} if self.value else {"fused": None}
            original(*args, **kwargs | choice)

        kind.__init__ = init

    def objection(self, seen: Seen) -> str | None:
        if seen.facts["fused_optimizer"] == self.value:
            return None
        return f"this torch has no fused {seen.facts['optimizer']} for its device"


class AnomalyDetection(Knob):
    def at_import(self) -> None:
        switch = torch.set_anomaly_enabled
        switch(self.value)
        # `detect_anomaly` and `set_detect_anomaly` both call it.
        torch.set_anomaly_enabled = lambda *_, **__: switch(self.value)

    def objection(self, seen: Seen) -> str | None:
        return self._differs(seen.facts["anomaly_detection"])


class ValidateDistributions(Knob):
    def at_first_call(self, model: nn.Module) -> None:
        torch.distributions.Distribution.set_default_validate_args(self.value)

    def objection(self, seen: Seen) -> str | None:
        return self._differs(seen.facts["validate_distributions"])


class ReuseMemory(Knob):
    """glibc returns a step's activations to the system, and faults them in again in the next."""

    is_set = False

    def at_import(self) -> None:
        if self.value and has_glibc():
            mallopt = ctypes.CDLL(None).mallopt
            self.is_set = bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, -1))

    def objection(self, seen: Seen) -> str | None:
        is_replaced = "malloc" in os.environ.get("LD_PRELOAD", "")
        return (
            "it needs glibc's malloc" if self.value and (is_replaced or not self.is_set) else None
        )


class ChannelsLast(Knob):
    def at_first_call(self, model: nn.Module) -> None:
        layout = torch.channels_last if self.value else torch.contiguous_format
        for layer in model.modules():
            if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)):
                layer.weight.data = layer.weight.data.to(memory_format=layout)

    def objection(self, seen: Seen) -> str | None:
        if not seen.facts.get("convolutions"):
            return "the model has no 2D convolution"
        return self._differs(seen.facts["channels_last"])


class Compile(Knob):
    """The value is true, false, or the name of a mode."""

    def at_import(self) -> None:
        if not self.value:
            __import__("torch._dynamo")
            sys.modules["torch._dynamo"].config.disable = True

    def at_first_call(self, model: Any) -> None:
        is_compiled = any(
            "_orig_mod" in layer._modules or getattr(layer, "_compiled_call_impl", None)
            for layer in model.modules()
        )
        if self.value and not is_compiled:
            # In place, since a wrapper would rename the keys of checkpoints.
            model._compiled_call_impl = torch.compile(
                _calling(model), mode=None if self.value is True else self.value
            )

    def objection(self, seen: Seen) -> str | None:
        if isinstance(self.value, str) and not any(
            getattr(each, "_compiled_call_impl", None) for each in seen.modules
        ):
            return "the trainer compiles its model itself, in a mode of its own"
        if bool(seen.facts["compiled_graphs"]) == bool(self.value):
            return None
        return "torch.compile made no graph" if self.value else "torch.compile still made graphs"


def _calling(model: Any) -> Callable[..., Any]:
    """Dynamo skips torch's own files, so it needs a frame of ours to compile a Sequential."""
    return lambda *args, **kwargs: model._call_impl(*args, **kwargs)


class Autocast(Knob):
    """The value is bf16, or false. fp16 would need a scaler in the trainer's loop."""

    def at_import(self) -> None:
        if not self.value:
            original: Any = torch.autocast.__init__
            signature = inspect.signature(original)

            @functools.wraps(original)
            def init(*args: Any, **kwargs: Any) -> None:
                original(**signature.bind(*args, **kwargs).arguments | {"enabled": False})

            torch.autocast.__init__ = init  # type: ignore[method-assign]

    def run(self, call: Callable[..., Any], model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        weight = next(model.parameters(), None)
        if weight is None or weight.dtype != torch.float32:
            return call(model, *args, **kwargs)
        with torch.autocast(weight.device.type, torch.bfloat16):
            output = call(model, *args, **kwargs)
        # The trainer's own code expects what it had before.
        return _pytree.tree_map(_to_float32, output)

    def objection(self, seen: Seen) -> str | None:
        if not self.value:
            return None if seen.facts.get("autocast", "off") == "off" else "autocast is still on"
        if seen.facts.get("parameter_dtype") != "float32":
            return f"the weights are in {seen.facts.get('parameter_dtype')}, not in float32"
        found = seen.facts.get("autocast", "bfloat16")
        return None if found == "bfloat16" else f"the trainer runs with autocast {found}"


def _to_float32(value: Any) -> Any:
    is_cast = isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16
    return value.float() if is_cast else value


class Tf32(Knob):
    def at_first_call(self, model: nn.Module) -> None:
        torch.set_float32_matmul_precision("high" if self.value else "highest")
        torch.backends.cudnn.allow_tf32 = self.value

    def objection(self, seen: Seen) -> str | None:
        if self.value and not seen.facts.get("has_tf32"):
            return "it needs a CUDA device of compute capability 8.0 or more"
        return self._differs(seen.facts.get("tf32", False))


class CudnnBenchmark(Knob):
    def at_first_call(self, model: nn.Module) -> None:
        torch.backends.cudnn.benchmark = self.value

    def objection(self, seen: Seen) -> str | None:
        if self.value and seen.facts["device"] != "cuda":
            return _NEEDS_CUDA
        if self.value and not seen.facts.get("convolutions"):
            return "the model has no 2D convolution"
        return self._differs(seen.facts["cudnn_benchmark"])


class Threads(Knob):
    def at_first_call(self, model: nn.Module) -> None:
        torch.set_num_threads(self.value)

    def objection(self, seen: Seen) -> str | None:
        return self._differs(seen.facts["threads"])


# In the order in which they are applied.
KNOBS: dict[str, type[Knob]] = {
    "workers": Workers,
    "persistent_workers": PersistentWorkers,
    "pin_memory": PinMemory,
    "fused_optimizer": FusedOptimizer,
    "anomaly_detection": AnomalyDetection,
    "validate_distributions": ValidateDistributions,
    "reuse_memory": ReuseMemory,
    "channels_last": ChannelsLast,
    "autocast": Autocast,
    "tf32": Tf32,
    "cudnn_benchmark": CudnnBenchmark,
    "threads": Threads,
    "compile": Compile,
}


def make_knobs(values: dict[str, Any]) -> dict[str, Knob]:
    return {name: kind(values[name]) for name, kind in KNOBS.items() if name in values}
