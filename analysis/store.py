"""Where each record lies in a sweep's folder, and how the folder is read back."""

import socket
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from knobsweep.analysis.records import FORMAT_VERSION, Configuration, Plan, Result, Round, Start
from knobsweep.analysis.summary import Summary
from knobsweep.base.atomic import write_atomic
from knobsweep.base.errors import UserError

PLAN_FILE = "sweep.json"
START_FILE = "start.json"
RESULT_FILE = "result.json"
LOG_FILE = "log.txt"
STEPS_FILE = "steps.csv"
HEARTBEAT_FILE = "heartbeat"
HEARTBEAT_EXPIRY_S = 60.0

Record = TypeVar("Record", Plan, Round, Start, Result)


@dataclass(frozen=True)
class Trial:
    """One repeat of one configuration, as its latest attempt left it."""

    configuration: Configuration
    round: int
    summary: Summary
    # 0 while the trial is pending.
    attempt: int = 0
    # The latest attempt's folder.
    directory: Path | None = None
    start: Start | None = None
    result: Result | None = None


@dataclass(frozen=True)
class StoredSweep:
    """A sweep's folder at one moment. Every trial of every round is here, pending or not."""

    directory: Path
    plan: Plan
    rounds: list[Round]
    trials: list[Trial]
    warnings: list[str] = field(default_factory=list)


class _Versioned(msgspec.Struct):
    format_version: int


def round_path(sweep_dir: Path, number: int) -> Path:
    return sweep_dir / "rounds" / f"{number:03d}.json"


def attempt_dir(sweep_dir: Path, configuration_id: str, round_number: int, attempt: int) -> Path:
    return sweep_dir.joinpath("trials", configuration_id, f"round-{round_number:03d}-try-{attempt}")


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_atomic(path, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def read_record(path: Path, kind: type[Record]) -> Record:
    """Raises FileNotFoundError if it is absent and ValueError if it is damaged."""
    data = path.read_bytes()
    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this knobsweep reads up to "
                f"{FORMAT_VERSION}. Upgrade knobsweep."
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged ({error})") from None


def is_sweep(path: Path) -> bool:
    return (path / PLAN_FILE).is_file()


def read_plan(sweep_dir: Path) -> Plan:
    try:
        return read_record(sweep_dir / PLAN_FILE, Plan)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"{sweep_dir} is not a sweep: it has no {PLAN_FILE}. Name a folder under multirun/."
        ) from None
    except ValueError as error:
        raise UserError(
            f"{error}. Restore it from a copy; `knobsweep summarize` still reads the logs."
        ) from None


def read_sweep(sweep_dir: Path) -> StoredSweep:
    """Read a sweep that may be running, partial, moved or in part damaged."""
    plan = read_plan(sweep_dir)
    configurations = {configuration.id: configuration for configuration in plan.configurations}
    rounds, warnings = [], []
    for path in (sweep_dir / "rounds").glob("*.json"):
        if not path.stem.isdecimal():
            continue  # Such as a file manager's "001 copy.json".
        try:
            rounds.append(read_record(path, Round))
        except ValueError as error:
            warnings.append(f"{error}; its round is taken to hold every configuration.")
            number = int(path.stem)
            rounds.append(Round(number=number, seed=plan.seed + number, order=list(configurations)))
    rounds.sort(key=lambda round_: round_.number)
    trials = [
        read_trial(sweep_dir, configurations[configuration_id], round_.number)
        for round_ in rounds
        for configuration_id in round_.order
    ]
    return StoredSweep(sweep_dir, plan, rounds, trials, warnings)


def read_trial(sweep_dir: Path, configuration: Configuration, round_number: int) -> Trial:
    attempt = 0
    while attempt_dir(sweep_dir, configuration.id, round_number, attempt + 1).is_dir():
        attempt += 1
    if attempt == 0:
        return Trial(configuration, round_number, Summary(status="pending"))
    directory = attempt_dir(sweep_dir, configuration.id, round_number, attempt)
    start = result = None
    try:
        start = read_record(directory / START_FILE, Start)
        result = read_record(directory / RESULT_FILE, Result)
        summary = result.summary
    except FileNotFoundError:
        if start and _is_alive(start, directory):
            summary = Summary(status="running")
        else:
            reason = "its supervisor ended before the trial did; `knobsweep resume` runs it again"
            summary = Summary(status="incomplete", reason=reason)
    except ValueError as error:
        summary = Summary(status="incomplete", reason=f"{error}; `knobsweep resume` runs it again")
    return Trial(configuration, round_number, summary, attempt, directory, start, result)


def _is_alive(start: Start, directory: Path) -> bool:
    try:
        if start.host == socket.gethostname():
            process = psutil.Process(start.pid)
            # A process that is younger than the attempt has only inherited the number.
            is_same = (
                process.create_time() < datetime.fromisoformat(start.started_at).timestamp() + 2
            )
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        return time.time() - (directory / HEARTBEAT_FILE).stat().st_mtime < HEARTBEAT_EXPIRY_S
    except (psutil.Error, OSError, ValueError):
        return False
