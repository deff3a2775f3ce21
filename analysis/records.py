"""The records that a sweep stores, as docs/on-disk-format.md describes them."""

from typing import Annotated, Any, Literal

import msgspec

from knobsweep.analysis.summary import LogOptions, Summary
from knobsweep.base.protocol import TrialSpec
from knobsweep.base.typed import NonNegativeFloat, PositiveFloat, Settings

FORMAT_VERSION = 1


class VerdictRules(Settings, frozen=True):
    """What a winner must show: the `verdict` keys."""

    confidence: Annotated[float, msgspec.Meta(ge=0.5, lt=1)] = 0.95
    # The smallest speed-up that matters, as a share.
    margin: NonNegativeFloat = 0.02
    # How much worse than the baseline's the quality may be, as a share.
    quality_tolerance: NonNegativeFloat = 0.01
    memory_limit_mib: PositiveFloat | None = None
    min_tokens_per_s: PositiveFloat | None = None

    def __post_init__(self) -> None:
        for key in ("margin", "quality_tolerance"):
            if (share := getattr(self, key)) >= 1:
                raise ValueError(f"{key} is a share below 1, so 0.05 is 5%; got {share:g}")


class Prediction(msgspec.Struct, frozen=True, kw_only=True):
    """What the analytical model expects of a measured configuration."""

    tokens_per_s: float | None = None
    memory_mib: float | None = None
    fits: bool | None = None


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    """A commit of the trainer that runs in place of its working tree."""

    repository: str
    commit: str


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """How to start a configuration. Strings may hold markers for per-trial values."""

    command: list[str] = []
    cwd: str = "."
    env: dict[str, str] = {}
    # Variables that another configuration sets, so that the user's shell must not supply them.
    unset_env: list[str] = []
    # Files to write into the trial's folder: name to text.
    files: dict[str, str] = {}
    # For each knob, a regular expression that the log must match to show that it took effect.
    confirm: dict[str, str] = {}
    revision: Revision | None = None


class Configuration(msgspec.Struct, frozen=True, kw_only=True):
    """One point of a sweep, resolved and frozen."""

    # Unique in the sweep, and the name of its folder.
    id: str
    # Unique among the configurations with the same hardware, model and workload.
    name: str
    # The option chosen in each config group.
    hardware: str = "auto"
    model: str = "none"
    workload: str = "command"
    knobs: str = "none"
    is_baseline: bool = False
    overrides: list[str] = []
    # The resolved config.
    config: dict[str, Any] = {}
    launch: Launch = Launch()
    spec: TrialSpec = TrialSpec()
    log: LogOptions = LogOptions()
    verdict: VerdictRules = VerdictRules()
    # For all the devices of one trial.
    price_per_hour: float | None = None
    # True if its figures come from a model, not from a measurement.
    predicted: bool = False
    prediction: Prediction | None = None
    # Why it cannot run, if that was known before the sweep began.
    unavailable: str | None = None

    @property
    def group(self) -> tuple[str, str, str]:
        """Configurations are compared only with those of the same group."""
        return (self.hardware, self.model, self.workload)


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """sweep.json: written once, before the first trial."""

    format_version: int = FORMAT_VERSION
    created_at: str
    argv: list[str] = []
    repeats: int | Literal["auto"] = 1
    # The most rounds that `repeats=auto` may run.
    max_repeats: int = 12
    seed: int = 0
    configurations: list[Configuration]
    # For each working directory, a fingerprint of the trainer's code.
    code: dict[str, str] = {}
    warnings: list[str] = []


class Round(msgspec.Struct, frozen=True, kw_only=True):
    """rounds/N.json: the trials that one round asks for, in running order."""

    format_version: int = FORMAT_VERSION
    number: int
    seed: int
    order: list[str]


class Device(msgspec.Struct, frozen=True, kw_only=True):
    """What a trial ran on."""

    # The kind of device, such as "NVIDIA A100-SXM4-80GB". Different kinds are never pooled.
    name: str
    type: str = "cpu"
    count: int = 1
    uuids: list[str] = []
    memory_mib: float | None = None


class Start(msgspec.Struct, frozen=True, kw_only=True):
    """start.json: written before an attempt's process starts."""

    format_version: int = FORMAT_VERSION
    started_at: str
    command: list[str] = []
    cwd: str = "."
    # Only what knobsweep set, with secrets masked.
    env: dict[str, str] = {}
    seed: int = 0
    device: Device | None = None
    host: str = ""
    # The supervising process.
    pid: int = 0
    slurm_job_id: str | None = None
    versions: dict[str, str] = {}
    git_commit: str | None = None
    git_dirty: bool | None = None


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """What the supervisor saw from outside the trainer."""

    peak_host_memory_mib: float | None = None
    peak_device_memory_mib: float | None = None
    mean_power_w: float | None = None
    # The share of samples in which heat or a hardware limit lowered the clocks.
    throttled_share: float | None = None
    # True if a stranger's process computed on the GPU during the trial.
    shared_device: bool = False


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """result.json: written once, when an attempt has ended."""

    format_version: int = FORMAT_VERSION
    ended_at: str
    duration_s: float = 0.0
    exit_code: int | None = None
    summary: Summary
    usage: Usage = Usage()
    # True if the cause lay outside the configuration, so that another attempt may succeed.
    transient: bool = False
