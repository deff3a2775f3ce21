"""A pair of DeepFlow files as one job."""

from pathlib import Path
from typing import Literal

from knobsweep.workloads.predict.deepflow.document import Document
from knobsweep.workloads.predict.deepflow.hardware import (
    read_astra_options,
    read_datasheet,
    read_remote_axes,
    refuse_other_versions,
)
from knobsweep.workloads.predict.deepflow.model import SCHEDULING_KEYS, read_work
from knobsweep.workloads.predict.job import Job
from knobsweep.workloads.predict.shapes import Size

_SPELLINGS = {
    **{f"knobs.{key}": f"scheduling_param.{key}" for key in ("dp", "tp", "cp")},
    "knobs.pp": "scheduling_param.lp",
    "knobs.batch_size": "model_param.batch_size",
    "knobs.seq_len": "model_param.seq_len",
}
_MODEL_KEYS = (
    *("mode", "M", "K", "N", "backward", "batch_size", "vocab_size", "num_layers", "layer_size"),
    *("projection", "seq_len", "num_gates", "num_non_linear", "num_add", "data_scale", "run_type"),
    *("model_type", "tied_embeddings", "hidden_dim", "intermediate_size", "num_experts", "top_k"),
    *("attention", "decode_len"),
)
_ATTENTION_KEYS = (
    *("attention_type", "num_heads", "kv_heads"),
    *("use_flashattention", "attention_tile_size"),
)


def read_deepflow(hardware_path: Path, model_path: Path) -> Job:
    hardware, model = Document(hardware_path), Document(model_path)
    if hardware.find("model_param") is not None:
        raise hardware.error("this is a model file. Give it to --model_config.")
    refuse_other_versions(hardware)
    if hardware.get("scheduling_param.auto", bool, False):
        raise hardware.error(
            "scheduling_param.auto is not read. Set it to false, and add --search."
        )
    sheet = read_datasheet(hardware)
    work = read_work(model, hardware)
    warnings = [
        *hardware.unread_keys("scheduling_param", SCHEDULING_KEYS),
        *model.unread_keys("model_param", _MODEL_KEYS),
        *model.unread_keys("model_param.attention", _ATTENTION_KEYS),
    ]
    devices = (sheet.gpus_per_node or 1) * hardware.get("system_hierarchy.num_nodes", Size)
    if work.devices != devices:
        mismatch = (
            f"in scheduling_param, {work.degrees} is {work.devices}, but in system_hierarchy, "
            f"num_devices_per_node × num_nodes is {devices}."
        )
        # One hardware file serves all modes, so a GEMM or an LSTM may leave an LLM's devices idle.
        if work.devices > devices or work.shape.kind == "llm":
            raise hardware.error(f"{mismatch} Make them equal.")
        warnings.append(f"{hardware_path}: {mismatch} The other devices stay idle.")
    return Job(
        work.shape,
        work.layout,
        sheet,
        backend=hardware.get(
            "execution_backend.model", Literal["analytical", "astra"], "analytical"
        ),
        astra=read_astra_options(hardware),
        remote_axes=read_remote_axes(hardware),
        spellings=_SPELLINGS | work.spellings,
        warnings=warnings,
    )
