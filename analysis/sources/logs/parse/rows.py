"""Turns lines of text into rows of numbers and signs, by one format."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knobsweep.analysis.sources.events import HELD_OUT
from knobsweep.analysis.sources.logs.formats import fields
from knobsweep.analysis.sources.logs.formats.schema import Failure, Format
from knobsweep.analysis.sources.logs.parse.layouts import layout_for
from knobsweep.analysis.sources.logs.parse.messages import Messages
from knobsweep.analysis.sources.logs.parse.pairs import normalised
from knobsweep.analysis.sources.logs.parse.records import Records
from knobsweep.analysis.sources.logs.parse.rules import Meaning, NumberPlace, rules_for
from knobsweep.analysis.sources.logs.parse.shapes import Indices, ShapedLines, shaped_lines
from knobsweep.analysis.sources.logs.parse.text import Lines, printable, without_pieces
from knobsweep.analysis.sources.step_values import Column

# Columns of equal length. NaN is absent; infinity is a value that was printed as NaN or infinity.
Rows = dict[str, Column]
Block = ShapedLines | Records
Places = Sequence[NumberPlace]
# Starts the column of a value under its own name. The column without a name has its step.
VALUE = VALUE_STEP = "value:"

_MAX_OTHER_COLUMNS = 24
_MAX_LINE_KINDS = 40
_MAX_VALUE = 2**53
# In seconds this would be the year 5138.
_FIRST_TIMESTAMP_IN_MS = 1e11
_SIGNED = ("reward", "val_reward", "val_score", "other_val_error", "other_val_merit")


class Kept(NamedTuple):
    """What to keep of a log, beyond what its last run's summary needs."""

    # Even in a long run, the steps near this one.
    step: int
    all_runs: bool = False
    all_values: bool = False
    # A line with a step and this value is a record, even if its name is not known.
    metric: str | None = None


class Sign(NamedTuple):
    """A failure, a workload's case, or else the planned end of training."""

    line: str
    failure: Failure | None = None
    is_case: bool = False


@dataclass
class LineKind:
    """Lines with the same keys, for `--explain`."""

    meaning: Meaning
    example: str
    count: int = 0


class RowParser:
    """Besides the fields, rows have `record`, `pause` and `bar` (see Meaning) and `arrived`."""

    def __init__(self, format_: Format, kept: Kept) -> None:
        self.messages = Messages()
        self.line_kinds: dict[object, LineKind] = {}
        # For each column, its coarsest printed precision, such as 0.01 for `2.50`.
        self.digits: dict[str, float] = {}
        # Whether the steps are counts of samples, since the log states no batch size.
        self.counts_samples = self.has_sample_steps = False
        # Switched off once the log has shown steps of its own.
        self.reads_bare_bars = True
        self._keeps_all_values = kept.all_values
        # The names whose values are kept: from when one is first NaN, to see whether it stays so.
        self._followed: set[str] = set()
        self._metric = kept.metric and normalised(kept.metric)
        self._batch_size = 0.0
        self._rules = rules_for(format_)
        self._layout = layout_for(self._rules)
        self._other_columns: list[str] = []
        self._measured_lines = 0

    @property
    def records(self) -> int:
        """How many records, validation lines and messages there have been."""
        return self._measured_lines + self.messages.count

    def key_without_unit(self, column: str) -> str | None:
        places = (place for kind in self.line_kinds.values() for place in kind.meaning.places)
        key = next(
            (place.key for place in places if place.column == column and not place.unit), None
        )
        return key and printable(key.encode(errors="replace"))

    def parse(self, given: Lines | Records, is_last: bool) -> tuple[Rows, dict[int, Sign]] | None:
        """Return a row for each line that matters, and the signs by row. None if none does."""
        if self._layout and isinstance(given, Lines):
            given = self._layout.read(given, is_last)
        block: Block = given if isinstance(given, Records) else self._shaped(given)
        meanings = [self._rules.meaning(shape) for shape in block.shapes]
        if not self.reads_bare_bars:
            meanings = [
                Meaning(is_sign=one.is_sign) if one.kind == "bar" else one for one in meanings
            ]
        if self._metric:
            meanings = list(map(self._with_metric_as_record, meanings))
        values = self._kept_values(block, meanings)
        matters = [bool(one.places or one.is_sign or one.pause) for one in meanings]
        is_kept = np.array(matters, bool) | np.array(list(map(bool, values)), bool)
        chosen = np.flatnonzero(is_kept[block.shape_of_line])
        if not len(chosen):
            return None
        self._count_kinds(block, meanings)
        rows = self._rows(block, meanings, chosen) | _columns(block, values, chosen, VALUE)
        if not np.isnan(given.arrived_s).all():
            rows["arrived"] = np.broadcast_to(given.arrived_s, len(block.shape_of_line))[chosen]
        return rows, self._signs(block, meanings, chosen)

    def _shaped(self, lines: Lines) -> ShapedLines:
        return shaped_lines(without_pieces(lines.text), exact=self._rules.needs_exact_lines)

    def _with_metric_as_record(self, meaning: Meaning) -> Meaning:
        places = {normalised(place.column): place for place in meaning.values}
        if meaning.kind != "other" or not places.keys() >= {"", self._metric}:
            return meaning
        return meaning._replace(
            kind="record", places=(places[""]._replace(column="step", key="step"),)
        )

    def _kept_values(self, block: Block, meanings: list[Meaning]) -> list[Places]:
        if self._keeps_all_values:
            return [meaning.values for meaning in meanings]
        for shape, start in block.not_finite():
            self._followed |= {one.column for one in meanings[shape].values if one.start == start}
        names = self._followed - {""}
        return [
            (*kept, *(one for one in meaning.values if not one.column)) if kept else ()
            for meaning in meanings
            for kept in [[one for one in meaning.values if one.column in names] if names else []]
        ]

    def _rows(self, block: Block, meanings: list[Meaning], lines: Indices) -> Rows:
        places = [[one for one in its.places if self._has_room_for(one.column)] for its in meanings]
        for one in itertools.chain.from_iterable(places):
            if one.digit > self.digits.get(one.column, 0) and ":" not in one.column:
                self.digits[one.column] = one.digit
        shapes = block.shape_of_line[lines]
        is_record = np.array([meaning.kind == "record" for meaning in meanings], float)
        rows = {"record": is_record[shapes], "step": np.full(len(lines), np.nan)}
        for name in ("pause", "bar"):
            if any(codes := [getattr(meaning, name) for meaning in meanings]):
                rows[name] = np.array([code or np.nan for code in codes], float)[shapes]
        for name, values in _columns(block, places, lines).items():
            if (field := fields.field_of(name)) not in fields.LOSSES:
                lowest = -_MAX_VALUE if field in _SIGNED else 0
                values[~((values >= lowest) & (values < _MAX_VALUE))] = np.nan
                # Dividing by a smaller number could overflow.
                values[np.abs(values) < 1 / _MAX_VALUE] = 0
            rows[name] = values
        if "timestamp" in rows:
            rows["timestamp"][rows["timestamp"] > _FIRST_TIMESTAMP_IN_MS] /= 1000
        if "time_of_day" in rows:
            rows["timestamp"] = np.fmax(rows.get("timestamp", np.nan), rows.pop("time_of_day"))
        if "previous_step" in rows:
            rows["step"] = np.fmax(rows["step"], rows.pop("previous_step") + 1)
        if "samples_per_step" in rows and not self._batch_size:
            sizes = rows["samples_per_step"]
            self._batch_size = float(next(iter(sizes[sizes >= 1]), 0))
        if "mean_environment_steps_per_s" in rows:
            self.counts_samples = True
            rows["mean_samples_per_s"] = rows.pop("mean_environment_steps_per_s")
        if "sample_step" in rows:
            self.has_sample_steps, self.counts_samples = True, not self._batch_size
            rows["step"] = np.fmax(rows["step"], rows.pop("sample_step") / (self._batch_size or 1))
        rows["step"] = np.round(rows["step"])
        return rows

    def _has_room_for(self, column: str) -> bool:
        if ":" in column and column not in self._other_columns:
            if len(self._other_columns) == _MAX_OTHER_COLUMNS:
                return False
            self._other_columns.append(column)
        return True

    def _signs(self, block: Block, meanings: list[Meaning], lines: Indices) -> dict[int, Sign]:
        signs = {}
        is_sign = np.array([meaning.is_sign for meaning in meanings])
        for at in np.flatnonzero(is_sign[block.shape_of_line[lines]]).tolist():
            line, case_count = block.line(lines[at]), self.messages.case_count
            if not self.messages.take(line):
                text = line.decode(errors="replace")
                failure = self._rules.failure(text)
                if failure or self._rules.is_end(text):
                    signs[at] = Sign(printable(line), failure)
            elif self.messages.case_count > case_count:
                signs[at] = Sign("", is_case=True)
        return signs

    def _count_kinds(self, block: Block, meanings: list[Meaning]) -> None:
        counts = np.bincount(block.shape_of_line).tolist()
        for shape, meaning in enumerate(meanings):
            if all(place.key == "timestamp" for place in meaning.places):
                continue
            self._measured_lines += counts[shape] if meaning.kind != "other" else 0
            key = (
                meaning.kind,
                *((place.key, place.column, place.unit) for place in meaning.places),
            )
            if key not in self.line_kinds and len(self.line_kinds) < _MAX_LINE_KINDS:
                example = block.line(int(np.argmax(block.shape_of_line == shape)))
                self.line_kinds[key] = LineKind(meaning, printable(example))
            if key in self.line_kinds:
                self.line_kinds[key].count += counts[shape]


def _columns(block: Block, places: Sequence[Places], lines: Indices, prefix: str = "") -> Rows:
    """Convert the numbers on these lines. `places` are by shape."""
    by_column: dict[str, dict[int, tuple[int, int, float]]] = {}
    for shape, its in enumerate(places):
        for one in its:
            by_column.setdefault(prefix + one.column, {})[shape] = (one.start, one.end, one.factor)
    shapes, columns = block.shape_of_line[lines if by_column else []], {}
    for name, by_shape in by_column.items():
        table = np.zeros((3, len(places)))
        table[:, list(by_shape)] = np.transpose(list(by_shape.values()))
        starts, ends = table[:2].astype(np.intp)
        given = slice(None) if ends[shapes].all() else np.flatnonzero(ends[shapes])
        own = shapes[given]
        convert = block.times_of_day if name == "time_of_day" else block.numbers
        columns[name] = np.full(len(lines), np.nan)
        columns[name][given] = convert(lines[given], starts[own], ends[own]) * table[2][own]
    return columns


def column_of(rows: Rows, name: str) -> Column:
    """A column that no line has filled is unknown throughout."""
    return rows[name] if name in rows else np.broadcast_to(np.nan, len(rows["step"]))


def has_held_out(rows: Rows) -> np.ndarray:
    """Whether each row has a held-out value."""
    found = np.zeros(len(rows["step"]), bool)
    for name, column in rows.items():
        if fields.field_of(name) in HELD_OUT:
            found |= ~np.isnan(column)
    return found


def carried_forward(values: Column, before: float) -> Column:
    """Fill each NaN with the latest value above it, or with `before`."""
    is_known = ~np.isnan(values)
    if is_known.all():
        return values
    return np.append(before, values[is_known]).take(np.cumsum(is_known))
