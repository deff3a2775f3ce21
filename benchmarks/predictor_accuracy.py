"""The predictor's error on published measurements, and the fit of its constants.

    python benchmarks/predictor_accuracy.py TABLES          errors: as shipped, and left out
    python benchmarks/predictor_accuracy.py TABLES --fit    the constants, fitted on every group

TABLES is a folder of tables with the columns that docs/predictor.md lists. The fit has stages, each
of which sees only its own kind of table and keeps what the stages before it found. To leave a group
out, its stage is fitted again from the starting values, which are round guesses, without it.
"""

import argparse
import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy import optimize, stats

from knobsweep.base.datasheet import Datasheet
from knobsweep.workloads.predict.constants import CONSTANTS
from knobsweep.workloads.predict.system import System, build_system
from knobsweep.workloads.predict.tables.cells import Predictor
from knobsweep.workloads.predict.tables.comparison import Outcome, load_rows, summarize_errors
from knobsweep.workloads.predict.tables.hardware import datasheet_for, load_datasheets
from knobsweep.workloads.predict.tables.reader import Row

Values = dict[str, float]

# Parts that share a chip share its constants.
CHIPS = {"V100": "V100", "A100": "A100", "H100": "H100", "H200": "H100"}
# For each stage, its constants and their starting values. CHIP.key is a key of a datasheet.
STAGES: dict[str, Values] = {
    "GEMM": {
        **{f"{chip}.compute_efficiency": 0.8 for chip in ("V100", "A100", "H100")},
        "memory_efficiency": 0.85,
        **{f"{chip}.kernel_overhead_s": 4e-6 for chip in ("V100", "A100", "H100")},
        "half_rate_reuse": 10,
        "tile_ramp_depth": 64,
        "roofline_sharpness": 3,
        "synchronize_s": 2e-5,
    },
    "collective": {
        "link_efficiency": 0.8,
        "H100.intra_node.in_switch_efficiency": 0.6,
        "intra_node_latency_s": 2e-6,
        "collective_launch_s": 1e-5,
        "collective_ramp": 1,
    },
    "LSTM": {"lstm_step_s": 3e-5},
    "LLM training": {
        "sustained_share": 0.9,
        "H100.portable_kernel_share": 0.5,
        "fp8_share": 0.85,
        "softmax_width": 16,
        "overlap_cost": 0.2,
        "straggling": 0.005,
        "training.megatron_2022.pointwise_passes": 1.5,
        "training.megatron_2022.tp_exposed": 0.8,
        "training.megatron_core.pointwise_passes": 1.5,
        "training.foundry_2023.loss_bytes_per_logit": 52,
        "training.megatron_core.tp_exposed": 0.5,
        "training.foundry_2023.pointwise_passes": 1.5,
        "training.foundry_2023.attention_efficiency": 0.5,
        "training.nanotron.host_s_per_layer": 1e-3,
    },
    "LLM inference": {
        "inference.trtllm.gap_s_per_layer": 3e-5,
        "inference.trtllm.host_s_per_sequence": 1e-5,
        "inference.trtllm_2023.gap_s_per_layer": 3e-5,
        "inference.trtllm_2023.host_s_per_sequence": 1e-5,
        "inference.trtllm_2023.decode_vector_share": 0.15,
    },
    "memory": {"training.nanotron.allocator_slack": 1.1, "training.nanotron.dp_buffer_bytes": 2},
}
# What the allocator has reserved is the peak; what is allocated between steps is the model's state.
MEMORY_COLUMNS = {
    "mem_reserved_gb": "predicted_memory_gib",
    "mem_allocated_gb": "predicted_state_gib",
}
SHARES = ("efficiency", "share", "exposed", "cost")
# Errors beyond this count in proportion, not squared, so that a few odd rows do not steer the fit.
ROBUST_SCALE = 0.05
# A constant that is e times off its starting value costs as much as a whole group off by 2%.
PULL_TO_START = 0.02


@dataclass(frozen=True)
class Sample:
    kind: str
    group: str
    row: Row
    sheet: Datasheet
    predict: Predictor
    measured: float
    # The figure of the prediction that `measured` is compared with.
    figure: str = "predicted_s"

    @property
    def is_fitted(self) -> bool:
        """Rows that cross a network that their source does not describe are only reported."""
        if self.kind == "memory":
            return True
        nodes = self.row.number("nodes") or (self.row.number("num_gpus") or 1) / 8
        return nodes <= 1 or self.row.number("inter_gbytes_s_per_gpu") is not None


def load_samples(folder: Path) -> list[Sample]:
    sheets, samples = load_datasheets(None), []
    for path in sorted(set(folder.glob("*.csv")) - {folder / "hardware.csv"}):
        kind, rows = load_rows(path)
        for row in rows:
            outcome, sheet = Outcome(row), datasheet_for(row, sheets)
            measured_s = kind.measured_s(row)
            if measured_s and not outcome.is_suspect:
                predict = kind.read(row, build_system(sheet))
                group = outcome.group or path.stem
                samples.append(Sample(kind.name, group, row, sheet, predict, measured_s))
                for column, figure in MEMORY_COLUMNS.items():
                    if size := row.number(column):
                        samples.append(Sample("memory", group, row, sheet, predict, size, figure))
    return samples


def with_value(holder: Any, path: list[str], value: float) -> Any:
    key, *rest = path
    if isinstance(holder, dict):
        return {**holder, key: with_value(holder[key], rest, value)}
    return replace(
        holder, **{key: with_value(getattr(holder, key), rest, value) if rest else value}
    )


def errors(samples: list[Sample], values: Values) -> list[float]:
    """Of the shipped constants, with `values` in place of some."""
    paths = [(name.split("."), value) for name, value in values.items()]
    constants = CONSTANTS
    for path, value in paths:
        if path[0] not in CHIPS:
            constants = with_value(constants, path, value)
    systems: dict[str, System] = {}

    def system_for(sheet: Datasheet) -> System:
        key = f"{sheet.name} {sheet.gpus_per_node} {sheet.intra_node} {sheet.inter_node}"
        if key not in systems:
            for path, value in paths:
                if path[0] == CHIPS.get((sheet.name or "")[:4]):
                    sheet = with_value(sheet, path[1:], value)
            systems[key] = build_system(sheet, constants)
        return systems[key]

    return [s.predict(system_for(s.sheet))[s.figure] / s.measured - 1 for s in samples]


def fit_stage(start: Values, samples: list[Sample], known: Values) -> Values:
    samples = [sample for sample in samples if sample.is_fitted]
    if not samples:
        return start
    groups = [sample.group for sample in samples]
    # Each group weighs the same, however many rows it has.
    weights = np.array([groups.count(group) ** -0.5 for group in groups])
    origin = np.log(list(start.values()))

    def values_at(logs: np.ndarray) -> Values:
        return dict(zip(start, np.exp(logs).tolist(), strict=True))

    def residuals(logs: np.ndarray) -> np.ndarray:
        misses = np.log1p(errors(samples, known | values_at(logs)))
        softened = misses / (1 + (misses / ROBUST_SCALE) ** 2) ** 0.25
        return np.concatenate([weights * softened, PULL_TO_START * (logs - origin)])

    highest = [0 if name.endswith(SHARES) else math.inf for name in start]
    lowest = [0 if name.endswith("passes") else -math.inf for name in start]
    bounds = (lowest, highest)
    found = optimize.least_squares(residuals, origin, bounds=bounds, ftol=1e-4)
    return values_at(found.x)


def print_fit(samples: list[Sample]) -> None:
    known: Values = {}
    for kind, start in STAGES.items():
        known |= fit_stage(start, [sample for sample in samples if sample.kind == kind], known)
    for name, value in known.items():
        print(f"{name:48}{value:.3g}")


def print_errors(samples: list[Sample]) -> None:
    print(f"{'':44}{'as shipped':>24}{'group left out':>18}")
    print(f"{'kind':15}{'group':23}{'rows':>6}{'mean':>8}{'median':>8}{'bias':>8}", end="")
    print(f"{'mean':>10}{'median':>8}")
    for kind, start in STAGES.items():
        of_kind = [sample for sample in samples if sample.kind == kind]
        pairs: list[tuple[Sample, float, float]] = []
        for group in dict.fromkeys(sample.group for sample in of_kind):
            inside = [sample for sample in of_kind if sample.group == group]
            others = [sample for sample in of_kind if sample.group != group]
            unseen = errors(inside, fit_stage(start, others, {}))
            found = list(zip(inside, errors(inside, {}), unseen, strict=True))
            if kind != "memory":
                print_line(kind, group, found)
            pairs += found
        if kind == "LLM inference":
            static = [pair for pair in pairs if pair[0].row.word("batching") != "continuous"]
            print_line(kind, "all static batches", static)
        elif kind == "collective":
            print_line(kind, "all inside a node", [pair for pair in pairs if pair[0].is_fitted])
            print_line(kind, "all between nodes", [pair for pair in pairs if not pair[0].is_fitted])
        elif kind == "memory":
            for column, figure in MEMORY_COLUMNS.items():
                print_line(kind, column, [pair for pair in pairs if pair[0].figure == figure])
        elif kind != "LLM training":
            print_line(kind, "all", pairs)


def print_line(kind: str, name: str, pairs: list[tuple[Sample, float, float]]) -> None:
    if pairs:
        shipped, unseen = (
            summarize_errors(column) for column in ([p[1] for p in pairs], [p[2] for p in pairs])
        )
        print(
            f"{kind:15}{name:23}{shipped.rows:6}{shipped.mean_absolute:8.1%}"
            f"{shipped.median_absolute:8.1%}{shipped.bias:+8.1%}"
            f"{unseen.mean_absolute:10.1%}{unseen.median_absolute:8.1%}",
            flush=True,
        )


def print_ranking(samples: list[Sample]) -> None:
    """For the rows of a sweep over layouts, which give their memory too."""
    swept = [
        (s, s.predict(build_system(s.sheet)))
        for s in samples
        if s.figure == "predicted_s" and s.row.number("mem_reserved_gb")
    ]
    if not swept:
        return
    print()
    refused = sum(not out["fits"] for _, out in swept)
    print(f"Layouts that ran, but are predicted not to fit: {refused} of {len(swept)}")
    contests: dict[tuple[str | None, ...], list[tuple[float, float]]] = {}
    for sample, out in swept:
        key = tuple(map(sample.row.text, ("model", "kv_heads", "num_gpus", "global_batch")))
        contests.setdefault(key, []).append((out["predicted_s"], sample.measured))
    large = [times for times in contests.values() if len(times) >= 10]
    agreement = [
        stats.spearmanr([t[0] for t in times], [t[1] for t in times]).statistic for times in large
    ]
    regret = [min(times)[1] / min(measured for _, measured in times) - 1 for times in large]
    if large:
        print(
            f"Ranking, over {len(large)} sets of 10 or more layouts of one model and GPU count: "
            f"median Spearman {statistics.median(agreement):.2f}; the predicted best is "
            f"slower than the true best by {statistics.median(regret):.1%} (median), "
            f"{max(regret):.1%} (worst)"
        )


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    samples = load_samples(arguments.tables)
    if not samples:
        parser.error(f"{arguments.tables} holds no table with measurements")
    if arguments.fit:
        print_fit(samples)
    else:
        print_errors(samples)
        print_ranking(samples)


if __name__ == "__main__":
    main()
