"""A table's predictions beside its measurements."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from knobsweep.base.errors import UserError
from knobsweep.workloads.predict.system import build_system
from knobsweep.workloads.predict.tables.hardware import (
    HARDWARE_TABLE,
    datasheet_for,
    load_datasheets,
)
from knobsweep.workloads.predict.tables.kinds import KINDS, Kind, kind_of
from knobsweep.workloads.predict.tables.reader import Row, printable, read_table


@dataclass(frozen=True)
class Outcome:
    """What became of one row."""

    row: Row
    predicted_s: float | None = None
    measured_s: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    # Why there is no prediction.
    problem: str | None = None

    @property
    def id(self) -> str:
        return self.row.cells.get("id", f"line-{self.row.line}")

    @property
    def group(self) -> str | None:
        return self.row.cells.get("group")

    @property
    def group_label(self) -> str:
        return printable(self.group or "(no group)")

    @property
    def is_suspect(self) -> bool:
        return (self.row.word("note") or "").startswith("suspect")

    @property
    def error(self) -> float | None:
        """As a share of the measurement: above 0 where the prediction is too slow."""
        if self.predicted_s is None or not self.measured_s:
            return None
        return self.predicted_s / self.measured_s - 1

    def as_json(self) -> dict[str, Any]:
        found = {"id": self.id, "group": self.group, "predicted_s": self.predicted_s}
        if self.error is not None:
            found |= {"measured_s": self.measured_s, "error": self.error}
        problem = {"problem": self.problem} if self.problem else {}
        return {**found, "suspect": self.is_suspect, **self.details, **problem}


class Errors(NamedTuple):
    """Of several rows, as shares."""

    rows: int
    mean_absolute: float
    median_absolute: float
    worst_absolute: float
    bias: float


def summarize_errors(errors: Iterable[float]) -> Errors:
    signed = list(errors)
    sizes = [abs(error) for error in signed]
    return Errors(
        len(sizes),
        statistics.fmean(sizes),
        statistics.median(sizes),
        max(sizes),
        statistics.fmean(signed),
    )


def errors_by_group(outcomes: Iterable[Outcome]) -> dict[str, Errors]:
    """Suspect rows, and those with no measurement, do not count."""
    groups: dict[str, list[float]] = {}
    for outcome in outcomes:
        if outcome.error is not None and not outcome.is_suspect:
            groups.setdefault(outcome.group_label, []).append(outcome.error)
    return {group: summarize_errors(errors) for group, errors in groups.items()}


def load_rows(path: Path) -> tuple[Kind, list[Row]]:
    header, rows = read_table(path, {column for kind in KINDS for column in kind.columns})
    return kind_of(header, str(path)), rows


def predict_table(path: Path, hardware_table: Path | None = None) -> list[Outcome]:
    """One outcome for each row; a bad row does not stop the others."""
    kind, rows = load_rows(path)
    beside = path.parent / HARDWARE_TABLE
    sheets = load_datasheets(hardware_table or (beside if beside.is_file() else None))
    outcomes = []
    for row in rows:
        try:
            with kind.errors_name_columns():
                system = build_system(datasheet_for(row, sheets))
                details = kind.read(row, system)(system)
                outcomes.append(
                    Outcome(row, details.pop("predicted_s"), kind.measured_s(row), details)
                )
        except UserError as error:
            outcomes.append(Outcome(row, problem=str(error)))
    return outcomes
