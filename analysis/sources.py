"""Opens what users point at: sweeps, Hydra multirun folders and plain logs, all as sweeps."""

import contextlib
import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from knobsweep.analysis.logs import StepSeries, load_format_option, read_log, read_steps
from knobsweep.analysis.records import Configuration, Plan, Round
from knobsweep.analysis.store import (
    LOG_FILE,
    PLAN_FILE,
    STEPS_FILE,
    StoredSweep,
    Trial,
    is_sweep,
    read_sweep,
)
from knobsweep.analysis.summary import LogOptions, Summary
from knobsweep.base.errors import UserError
from knobsweep.base.yaml_input import read_yaml

LOG_SUFFIXES = (".log", ".out", ".txt", ".jsonl")
LOG_NAMES = ("metrics.csv", "trainer_state.json")
MAX_FOLDER_DEPTH = 4
# `seed2` in a file's name tells repeats apart. A bare number may be a knob, as in `batch_16`.
_REPEAT_MARK = re.compile(
    r"(?:^|[-_.,/ ])(?:seed|run|rep|repeat|trial|round|version)[-_= ]?\d+(?=$|[-_.,/ ])", re.I
)
_HYDRA_RECORDS = ".hydra"


@dataclass(frozen=True)
class _Run:
    """One run that knobsweep did not launch."""

    # Its logs. The one with the most steps speaks for it.
    files: list[Path]
    name: str | None = None
    overrides: list[str] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    is_hydra: bool = False


def open_sources(
    sources: Sequence[str | os.PathLike[str]], options: LogOptions | None = None
) -> list[StoredSweep]:
    """Each sweep for itself, then all other runs as one. `options` say how to read the latter.

    A source is a path, a glob, or NAME=GLOB for logs that are repeats of one configuration.
    """
    sweeps, runs = [], []
    for source in sources:
        name, paths = _expand(os.fspath(source))
        found = [one for path in paths for one in _search(path, MAX_FOLDER_DEPTH)]
        if not found:
            raise UserError(
                f"{source} holds no sweep ({PLAN_FILE}) and no log ({', '.join(LOG_SUFFIXES)}). "
                "Name a folder under multirun/, or the log files themselves."
            )
        stored = [one for one in found if isinstance(one, Path)]
        sweeps += [read_sweep(path) for path in stored]
        if not stored or len(paths) > 1:
            others = [one for one in found if isinstance(one, _Run)]
            runs += [_Run(one.files, name) if name else one for one in others]
    distinct = list({run.files[0].resolve(): run for run in runs}.values())
    return (
        [*sweeps, _as_sweep(distinct, load_format_option(options or LogOptions()))]
        if runs
        else sweeps
    )


def steps_of(trial: Trial) -> StepSeries:
    """A trial's saved series, else what its log holds so far. Empty if there is neither."""
    if trial.directory is None:
        return StepSeries()
    # A plain log stands where a trial's folder would.
    log = trial.directory
    if log.is_dir():
        with contextlib.suppress(FileNotFoundError, ValueError):
            return read_steps(trial.directory / STEPS_FILE)
        log = trial.directory / LOG_FILE
    return read_log(log, trial.configuration.log).steps if log.is_file() else StepSeries()


def _expand(source: str) -> tuple[str | None, list[Path]]:
    label, _, rest = source.partition("=")
    for name, pattern in [(None, source), (label, rest)]:
        path = Path(pattern).expanduser()
        if pattern and path.exists():
            return name, [path]
        # Path.glob takes no absolute pattern.
        if pattern and (matches := glob.glob(str(path), recursive=True)):  # noqa: PTH207
            return name, sorted(map(Path, matches), key=_natural)
    raise UserError(f"There is no {source}. Name a sweep's folder, a folder of logs or a log.")


def _search(path: Path, depth: int) -> Iterator[Path | _Run]:
    """The sweeps' folders and the other runs at or under a path."""
    if not path.is_dir():
        is_record = path.name in (PLAN_FILE, "matrix.json") and is_sweep(path.parent)
        yield path.parent if is_record else _Run([path])
    elif is_sweep(path):
        yield path
    elif (path / _HYDRA_RECORDS).is_dir():
        yield _hydra_run(path)
    elif depth:
        for child in sorted(path.iterdir(), key=_natural):
            if not child.name.startswith(".") and (child.is_dir() or _is_log(child)):
                yield from _search(child, depth - 1)


def _is_log(path: Path) -> bool:
    name = path.name.removesuffix(".gz")
    return name.endswith(LOG_SUFFIXES) or name in LOG_NAMES


def _natural(path: Path) -> list[tuple[int, str]]:
    """Sorts 2 before 10."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", str(path))]


def _hydra_run(folder: Path) -> _Run:
    """The config is read as it was saved: its interpolations are never resolved."""
    config, overrides = (
        read_yaml(path) if (path := folder / _HYDRA_RECORDS / name).is_file() else None
        for name in ("config.yaml", "overrides.yaml")
    )
    config = {str(k): v for k, v in config.items()} if isinstance(config, dict) else {}
    lines = [str(line) for line in overrides] if isinstance(overrides, list) else []
    knobs = [line for line in lines if not _is_repeat_key(line.partition("=")[0])]
    logs = sorted((path for path in folder.rglob("*") if _is_log(path)), key=_natural)
    return _Run(logs or [folder], None, knobs, config, is_hydra=True)


def _is_repeat_key(key: str) -> bool:
    return (
        re.fullmatch(r"(?:\w*_)?seed|repeat|trial", key.lstrip("+").rpartition(".")[2]) is not None
    )


def _as_sweep(runs: list[_Run], options: LogOptions) -> StoredSweep:
    root = Path(os.path.commonpath([run.files[0].absolute().parent for run in runs]))
    by_name: dict[str, list[_Run]] = defaultdict(list)
    for run, name in zip(runs, _names(runs, root), strict=True):
        by_name[name.encode(errors="replace").decode()].append(run)
    is_named = [re.search(r"(?<![a-z])baseline(?![a-z])", name, re.I) for name in by_name]
    baseline = next((index for index, match in enumerate(is_named) if match), 0)
    configurations, trials = [], list[Trial]()
    for index, (name, repeats) in enumerate(by_name.items()):
        configuration = Configuration(
            id=str(index),
            name=name,
            workload="logs",
            is_baseline=index == baseline,
            overrides=repeats[0].overrides,
            config=repeats[0].config,
            log=options,
        )
        configurations.append(configuration)
        for run in repeats:
            summary, log = _read(run, options)
            # Each run has a round to itself, since nothing says which ran side by side.
            trials.append(Trial(configuration, len(trials) + 1, summary, attempt=1, directory=log))
    rounds = [Round(number=one.round, seed=0, order=[one.configuration.id]) for one in trials]
    plan = Plan(created_at="", repeats=len(rounds), configurations=configurations)
    return StoredSweep(root, plan, rounds, trials)


def _names(runs: list[_Run], root: Path) -> list[str]:
    """Runs with one name are repeats of one configuration."""
    lines = Counter(line for run in runs for line in run.overrides)
    launched = sum(1 for run in runs if run.is_hydra)
    paths = [run.files[0].absolute().relative_to(root) for run in runs]
    if len({path.name for path in paths}) == 1 and len(paths) > 1:
        stems = [path.parent.as_posix() for path in paths]
    else:
        stems = [re.sub(r"\.[A-Za-z]+(\.gz)?$", "", path.as_posix()) for path in paths]
    if len(set(stems)) < len(stems):
        stems = [path.as_posix() for path in paths]
    names = []
    for run, stem in zip(runs, stems, strict=True):
        if run.is_hydra:
            swept = [line.lstrip("+") for line in run.overrides if lines[line] < launched]
            names.append(",".join(swept) or "default")
        else:
            names.append(run.name or _REPEAT_MARK.sub("", stem).strip("-_.,/ ") or stem)
    return names


def _read(run: _Run, options: LogOptions) -> tuple[Summary, Path | None]:
    readings = [(read_log(path, options).summary, path) for path in run.files if not path.is_dir()]
    if not readings:
        reason = "its folder holds no log; have the trainer print through `logging`"
        return Summary(status="no_metrics", reason=reason), None
    return max(readings, key=lambda reading: reading[0].steps)
