"""Every config key that the launcher reads, with its type and default."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec

from knobsweep.analysis.records import VerdictRules
from knobsweep.analysis.summary import LogOptions
from knobsweep.base.datasheet import Datasheet
from knobsweep.base.errors import UserError
from knobsweep.base.typed import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Settings,
    convert,
)

KnobStyle = Literal["env", "underscores", "dashes", "hydra", "spec", "none"]

# These steer the sweep as a whole, so its configurations cannot differ in them.
SWEEP_KEYS = ("repeats", "max_repeats", "baseline", "seed", "dry_run", "detach")


class Slurm(Settings, frozen=True):
    """`hardware.slurm`: what to ask the cluster for."""

    partition: str | None = None
    gres: str | None = None
    nodes: PositiveInt = 1
    tasks_per_node: PositiveInt = 1
    cpus_per_task: PositiveInt | None = None
    mem: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    # None derives the limit from the trials' timeouts.
    time_limit_min: PositiveInt | None = None
    # Shell lines that run before the first trial of a job.
    setup: list[str] = []
    # Any other sbatch option, without its dashes.
    extra: dict[str, str | int | bool] = {}
    job_per: Literal["round", "trial"] = "round"
    max_parallel: PositiveInt | None = None

    def __post_init__(self) -> None:
        words = [self.partition, self.gres, self.mem, self.account, self.qos, self.constraint]
        # A line break would end the #SBATCH line and start a shell command.
        if any("\n" in str(word) for word in [*words, *self.extra, *self.extra.values()]):
            raise ValueError("an sbatch option cannot hold a line break; use `setup` for commands")

    @property
    def options(self) -> dict[str, str | int | bool]:
        """`extra`, spelt as sbatch spells it."""
        given = {key.lstrip("-").replace("_", "-"): value for key, value in self.extra.items()}
        return {key: value for key, value in given.items() if value is not False}

    @property
    def gpus(self) -> int:
        """How many GPUs a job asks for, in any of sbatch's ways."""
        options = self.options
        gres = str(options.get("gres", self.gres or ""))
        if asked := re.search(r"\bgpu(?::[^:,]*[^:,\d][^:,]*)?(?::(\d+))?(?:,|$)", gres):
            return int(asked[1] or 1) * self.nodes
        tasks = self.nodes * self.tasks_per_node
        for key, times in {"gpus": 1, "gpus-per-node": self.nodes, "gpus-per-task": tasks}.items():
            if asked := re.search(r"(?:^|:)(\d+)$", str(options.get(key, ""))):
                return int(asked[1]) * times
        return 0


class Hardware(Settings, frozen=True):
    """`hardware`: the device, and where it is."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    # Words that the card's name must contain.
    gpu_name: str | None = None
    # On each node, under Slurm.
    gpus_per_trial: PositiveInt = 1
    price_per_gpu_hour: NonNegativeFloat | None = None
    time_budget_s: PositiveFloat | None = None
    datasheet: Datasheet = Datasheet()
    slurm: Slurm | None = None


class KnobRoute(Settings, frozen=True):
    """`workload.knobs.NAME`: how one knob reaches the trainer."""

    env: str | None = None
    # "--lr" gives `--lr 0.1`; "--lr=" gives `--lr=0.1`.
    arg: str | None = None
    flag: str | None = None
    off_flag: str | None = None
    # The knob's values in the trainer's words. Any other value is unavailable.
    values: dict[str, Any] | None = None
    # What the log must match, where {value} stands for the value; or a pattern for each value.
    confirm: str | dict[str, str] | None = None


class Workload(Settings, frozen=True):
    """`workload`: what runs, and how its log reads."""

    command: str | list[Any] | None = None
    cwd: str = "."
    env: dict[str, Any] = {}
    # An interpreter or a virtual environment; None is the one that runs knobsweep.
    python: str | None = None
    # A git revision of the repository at `cwd`, to run in place of the working tree.
    revision: str | None = None
    pass_knobs: KnobStyle = "env"
    knobs: dict[str, KnobRoute] = {}
    # Files to write for each trial: name to the path of a Jinja2 template.
    templates: dict[str, str] = {}
    log: LogOptions = LogOptions()
    time_budget_s: PositiveFloat = 300.0
    # For a trainer that does not watch the clock itself.
    stop_at_budget: bool = False
    # The verdict's floor, by `hardware.gpu_name`.
    min_tokens_per_s: dict[str, PositiveFloat] = {}
    # The dotted name of a function that validates a TrialSpec before anything starts.
    check: str | None = None
    predicted: bool = False


class Config(Settings, frozen=True):
    """The whole config of one configuration."""

    repeats: PositiveInt | Literal["auto"] | None = None
    max_repeats: Annotated[int, msgspec.Meta(ge=2)] = 12
    baseline: str | None = None
    seed: NonNegativeInt = 0
    dry_run: bool = False
    detach: bool = False
    screen: bool = False
    time_budget_s: PositiveFloat | None = None
    timeout_s: PositiveFloat | None = None
    stall_s: PositiveFloat | None = 600.0
    retries: NonNegativeInt = 2
    max_log_mib: PositiveFloat = 512.0
    # A second place for the log of a single run.
    log_copy: str | None = None
    verdict: VerdictRules = VerdictRules()
    hardware: Hardware = Hardware()
    model: dict[str, Any] = {}
    knobs: dict[str, Any] = {}
    workload: Workload = Workload()

    @property
    def budget_s(self) -> float:
        return self.time_budget_s or self.hardware.time_budget_s or self.workload.time_budget_s

    @property
    def deadline_s(self) -> float:
        """The default leaves room for start-up, compilation and a last evaluation."""
        return self.timeout_s or 1.5 * self.budget_s + 300

    @property
    def gpus(self) -> int:
        """For one trial, over all its nodes. What Slurm is asked for is what counts."""
        slurm = self.slurm or Slurm()
        return slurm.gpus or self.hardware.gpus_per_trial * slurm.nodes

    @property
    def slurm(self) -> Slurm | None:
        """A prediction is made here, whatever hardware it is about."""
        return None if self.workload.predicted else self.hardware.slurm


def default_values() -> dict[str, Any]:
    values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(Config()))
    return values


def workload_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The keys of the workload group that belong to the workload itself."""
    return {k: v for k, v in values["workload"].items() if k not in Workload.__struct_fields__}


def typed_config(values: dict[str, Any], users_keys: Collection[str] | None = None) -> Config:
    """Validate resolved values. Of keys that we do not know, only `users_keys` may be there.

    None admits them all, as is right for a config that was validated when it was frozen.
    """

    def known(section: Any, kind: type[Settings], prefix: str, admits_all: bool = False) -> Any:
        if not isinstance(section, dict):
            raise UserError(f"{prefix[:-1]} must be a mapping of keys, not '{section}'.")
        return {
            key: value
            for key, value in section.items()
            if key in kind.__struct_fields__
            or not (admits_all or users_keys is None or f"{prefix}{key}" in users_keys)
        }

    ours = known(values, Config, "")
    workload = values.get("workload", {})
    checks_itself = isinstance(workload, dict) and bool(workload.get("check"))
    ours["workload"] = known(workload, Workload, "workload.", checks_itself)
    ours["hardware"] = known(values.get("hardware", {}), Hardware, "hardware.")
    return convert(ours, Config, "")
