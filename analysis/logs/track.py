"""Reads a log by one format. Detection runs several tracks side by side and keeps the best."""

from dataclasses import dataclass

import numpy as np

from knobsweep.analysis.logs import fields
from knobsweep.analysis.logs.ending import Event
from knobsweep.analysis.logs.format import Format
from knobsweep.analysis.logs.layouts import layout_for
from knobsweep.analysis.logs.messages import Messages
from knobsweep.analysis.logs.rules import Meaning, rules_for
from knobsweep.analysis.logs.runs import Runs
from knobsweep.analysis.logs.shapes import Block, Indices
from knobsweep.analysis.logs.table import Rows
from knobsweep.analysis.logs.text import printable

_MAX_OTHER_COLUMNS = 12
_MAX_LINE_KINDS = 40
_MAX_VALUE = 2**53
# Fewer lines without a step number are a closing summary or a config dump, not records.
_MIN_UNNUMBERED_RECORDS = 3


@dataclass
class LineKind:
    """Lines that were read alike."""

    meaning: Meaning
    example: str
    count: int = 0


class Track:
    def __init__(self, format_: Format, step_to_keep: int, keep_all_runs: bool) -> None:
        self.format = format_
        self.messages = Messages()
        self.line_kinds: dict[object, LineKind] = {}
        # For each column, the most that its last printed digit is worth on any line.
        self.digits: dict[str, float] = {}
        self._rules = rules_for(format_)
        self._layout = layout_for(self._rules)
        self._numbered = Runs(step_to_keep, keep_all_runs)
        # For a log that prints no step numbers: its records are counted in their place.
        self._unnumbered = Runs(step_to_keep, keep_all_runs)
        self._other_columns: list[str] = []
        self._measured_lines = 0

    @property
    def has_step_numbers(self) -> bool:
        if self._numbered.records or not self._unnumbered.records:
            return True
        # A format that names its records needs no further sign that they are records.
        has_speed = not self._unnumbered.last.latest.keys().isdisjoint(fields.SPEEDS)
        is_repeated = self._unnumbered.records >= _MIN_UNNUMBERED_RECORDS
        return not (self.format.records or (has_speed and is_repeated))

    @property
    def runs(self) -> Runs:
        return self._numbered if self.has_step_numbers else self._unnumbered

    @property
    def records(self) -> int:
        """How many records, validation lines and messages there have been."""
        return self._measured_lines + self.messages.count

    def key_without_unit(self, column: str) -> str | None:
        slots = (slot for kind in self.line_kinds.values() for slot in kind.meaning.slots)
        key = next((slot.key for slot in slots if slot.column == column and not slot.unit), None)
        return key and printable(key.encode(errors="replace"))

    def feed(self, lines: bytes, is_last: bool = False) -> None:
        block = Block(self._layout.rewrite(lines, is_last), self._rules.needs_exact_lines)
        meanings = [self._rules.meaning(shape) for shape in block.shapes]
        matters = np.array([bool(meaning.slots or meaning.is_event) for meaning in meanings], bool)
        chosen = np.flatnonzero(matters[block.shape_of_line])
        if len(chosen):
            self._count_kinds(block, meanings)
            rows, events = (
                self._rows(block, meanings, chosen),
                self._events(block, meanings, chosen),
            )
            self._numbered.add(rows, events)
            if not self._numbered.records:
                is_record = rows["record"] == 1
                counted = self._unnumbered.records + np.cumsum(is_record)
                self._unnumbered.add(rows | {"step": np.where(is_record, counted, np.nan)}, events)

    def _rows(self, block: Block, meanings: list[Meaning], lines: Indices) -> Rows:
        places: dict[str, dict[int, tuple[int, int, float]]] = {}
        for shape, meaning in enumerate(meanings):
            for slot in meaning.slots:
                places.setdefault(slot.column, {})[shape] = (slot.start, slot.end, slot.factor)
                if slot.digit > self.digits.get(slot.column, 0) and ":" not in slot.column:
                    self.digits[slot.column] = slot.digit
        shapes = block.shape_of_line[lines]
        is_record = np.array([meaning.kind == "record" for meaning in meanings], float)
        rows = {"record": is_record[shapes], "step": np.full(len(lines), np.nan)}
        for name in filter(self._has_room_for, places):
            table = np.zeros((3, len(meanings)))
            table[:, list(places[name])] = np.transpose(list(places[name].values()))
            starts, ends = table[:2].astype(np.intp)
            given = slice(None) if ends[shapes].all() else np.flatnonzero(ends[shapes])
            its = shapes[given]
            values = block.numbers(lines[given], starts[its], ends[its]) * table[2][its]
            if fields.field_of(name) not in fields.LOSSES:
                values[~((values >= 0) & (values < _MAX_VALUE))] = np.nan
            rows[name] = np.full(len(lines), np.nan)
            rows[name][given] = values
        if "previous_step" in rows:
            rows["step"] = np.fmax(rows["step"], rows.pop("previous_step") + 1)
        rows["step"] = np.round(rows["step"])
        return rows

    def _has_room_for(self, column: str) -> bool:
        if ":" in column and column not in self._other_columns:
            if len(self._other_columns) == _MAX_OTHER_COLUMNS:
                return False
            self._other_columns.append(column)
        return True

    def _events(self, block: Block, meanings: list[Meaning], lines: Indices) -> dict[int, Event]:
        events = {}
        is_event = np.array([meaning.is_event for meaning in meanings])
        for at in np.flatnonzero(is_event[block.shape_of_line[lines]]).tolist():
            line, case_count = block.line(lines[at]), self.messages.case_count
            if not self.messages.take(line):
                text = line.decode(errors="replace")
                failure = self._rules.failure(text)
                if failure or self._rules.is_end(text):
                    events[at] = Event(printable(line), failure)
            elif self.messages.case_count > case_count:
                events[at] = Event("", is_case=True)
        return events

    def _count_kinds(self, block: Block, meanings: list[Meaning]) -> None:
        counts = np.bincount(block.shape_of_line).tolist()
        for shape, meaning in enumerate(meanings):
            if not meaning.slots:
                continue
            self._measured_lines += counts[shape] if meaning.kind != "other" else 0
            key = (meaning.kind, *((slot.key, slot.column, slot.unit) for slot in meaning.slots))
            if key not in self.line_kinds and len(self.line_kinds) < _MAX_LINE_KINDS:
                example = block.line(int(np.argmax(block.shape_of_line == shape)))
                self.line_kinds[key] = LineKind(meaning, printable(example))
            if key in self.line_kinds:
                self.line_kinds[key].count += counts[shape]
