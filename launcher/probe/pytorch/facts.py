"""What really runs: the model, its precision, the optimizer and the loader."""

from __future__ import annotations

import contextlib
import os
import platform
import resource
import shutil
import sys
from collections import Counter
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

TORCH_VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
# The names that configs give to a model's shape.
_SHAPE = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "width": ("hidden_size", "n_embd", "d_model", "dim"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "kv_heads": ("num_key_value_heads", "n_kv_head", "n_kv_heads"),
    "ffn": ("intermediate_size", "n_inner", "ffn_dim"),
    "vocabulary": ("vocab_size",),
}
# With fewer in a second of CPU time, the kernel's time is spent on something else.
_MANY_PAGE_FAULTS = 5000


def place_in_job() -> tuple[int, int]:
    """Return this process's rank, and how many there are."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def of_process() -> dict[str, object]:
    graphs = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "threads": torch.get_num_threads(),
        "cpus": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "anomaly_detection": torch.is_anomaly_enabled(),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        "validate_distributions": torch.distributions.Distribution._validate_args,
        "compiled_graphs": graphs.get("stats", {}).get("unique_graphs", 0),
        "graph_breaks": sum(graphs.get("graph_break", {}).values()),
    }


def usage() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_SELF)


def of_paging(before: resource.struct_rusage, after: resource.struct_rusage) -> dict[str, object]:
    """Return the share of the CPU's time that went on faulting pages in, at most."""
    kernel_s = after.ru_stime - before.ru_stime
    cpu_s = kernel_s + after.ru_utime - before.ru_utime
    is_paging = cpu_s > 0 and after.ru_minflt - before.ru_minflt > _MANY_PAGE_FAULTS * cpu_s
    return {"page_fault_share": round(kernel_s / cpu_s, 2) if is_paging else 0}


def has_glibc() -> bool:
    return "CS_GNU_LIBC_VERSION" in os.confstr_names


def _is_installed(name: str) -> bool:
    return name in sys.modules or find_spec(name) is not None


def of_device(device: torch.device) -> dict[str, object]:
    if device.type != "cuda":
        # Without these instructions, a CPU computes bf16 more slowly than float32.
        checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
        has_bf16 = any(getattr(torch.cpu, name, bool)() for name in checks)
        is_cpu = device.type == "cpu"
        return {
            "device": device.type,
            "has_bf16": is_cpu and has_bf16,
            "has_glibc": has_glibc(),
            "can_compile": is_cpu and shutil.which(os.environ.get("CXX", "c++")) is not None,
        }
    properties, matmul = torch.cuda.get_device_properties(device), torch.backends.cuda.matmul
    # From torch 2.9 on, reading the older flag raises once the newer one has been set.
    is_on = matmul.fp32_precision == "tf32" if TORCH_VERSION >= (2, 9) else matmul.allow_tf32
    return {
        "device": "cuda",
        # Before torch 2.5 it has none.
        "device_uuid": f"GPU-{properties.uuid}" if hasattr(properties, "uuid") else None,
        "device_memory_mib": properties.total_memory // 2**20,
        "has_bf16": properties.major >= 8,
        "has_tf32": properties.major >= 8,
        "tf32": is_on,
        "has_glibc": has_glibc(),
        "can_compile": properties.major >= 7 and _is_installed("triton"),
        "has_flash_attention": properties.major >= 8 and _is_installed("flash_attn"),
    }


def of_models(modules: Iterable[nn.Module]) -> dict[str, object]:
    layers = {id(layer): layer for module in modules for layer in module.modules()}.values()
    parameters = {id(p): p for layer in layers for p in layer.parameters(recurse=False)}.values()
    if not parameters:
        return {}
    by_type: Counter[torch.dtype] = Counter()
    for parameter in parameters:
        by_type[parameter.dtype] += parameter.numel()
    found: dict[str, object] = {
        "parameters": sum(by_type.values()),
        "trainable_parameters": sum(p.numel() for p in parameters if p.requires_grad),
        "parameter_dtype": dtype_name(by_type.most_common(1)[0][0]),
    }
    # As Hugging Face's models say it.
    if any(vars(layer).get("gradient_checkpointing") is True for layer in layers):
        found["checkpointing"] = True
    if kernels := [e.weight for e in layers if isinstance(e, (nn.Conv2d, nn.ConvTranspose2d))]:
        found["convolutions"] = len(kernels)
        found["channels_last"] = any(each.stride(1) < each.stride(2) for each in kernels)
    config = next(filter(None, (vars(layer).get("config") for layer in layers)), None)
    if attention := getattr(config, "__dict__", {}).get("_attn_implementation_internal"):
        found["attention"] = str(attention)
    for fact, names in _SHAPE.items():
        sizes = (getattr(config, "__dict__", {}).get(name) for name in names)
        if size := next((each for each in sizes if isinstance(each, int)), None):
            found[fact] = size
    return found


def replicas(modules: Iterable[nn.Module]) -> int | None:
    """Return over how many ranks a wrapper of torch shares out the data, if there is one."""
    for layer in (layer for module in modules for layer in module.modules()):
        if isinstance(layer, nn.parallel.DistributedDataParallel):
            return int(layer.process_group.size())
    return None


def of_optimizers(optimizers: list[Any]) -> dict[str, object]:
    groups = [group for each in optimizers for group in each.param_groups]
    return {
        "optimizer": "+".join(dict.fromkeys(type(each).__name__ for each in optimizers)) or None,
        "fused_optimizer": any(group.get("fused") for group in groups),
    }


def of_loader(loader: Any) -> dict[str, object]:
    is_stream, batches = isinstance(loader.dataset, torch.utils.data.IterableDataset), None
    # A stream's loader remembers that it was asked, and then warns if it serves more.
    with contextlib.suppress(Exception):
        batches = None if is_stream else len(loader)
    return {
        "loader_batches": batches,
        "workers": loader.num_workers,
        "pin_memory": loader.pin_memory,
        "persistent_workers": loader.persistent_workers,
        "iterable_dataset": is_stream,
    }


def autocast_dtype() -> str | None:
    """Return the type that autocast computes in at this moment, if it is on."""
    if hasattr(torch, "get_autocast_dtype"):
        kinds = (kind for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind))
        return next((dtype_name(torch.get_autocast_dtype(kind)) for kind in kinds), None)
    if torch.is_autocast_enabled():
        return dtype_name(torch.get_autocast_gpu_dtype())
    return dtype_name(torch.get_autocast_cpu_dtype()) if torch.is_autocast_cpu_enabled() else None


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
