"""Lays cases out as tables, knowing only their names, metrics and x."""

from collections import defaultdict
from collections.abc import Callable

from knobsweep.analysis.report.cases import CaseKey, CaseSet, Subject
from knobsweep.analysis.report.document import Block, Bullets, Column, Heading, Paragraph, Table
from knobsweep.analysis.verdict.wording import UNKNOWN, factor, listed, number
from knobsweep.base.protocol import Case

MAX_COLUMNS = 6
# A grid with more holes than this reads worse than a list.
MIN_FILLED = 0.6
UNSTEADY = 0.25

Section = dict[CaseKey, Case]


def case_blocks(case_set: CaseSet) -> list[Block]:
    subjects = case_set.subjects
    blocks: list[Block] = []
    for name, section in case_set.sections().items():
        title = name or "Cases"
        blocks.append(Heading(f"{title} (predicted)" if case_set.predicted else title, 2))
        blocks.append(
            _alone(subjects[0].cases, section) if len(subjects) == 1 else _across(subjects, section)
        )
        if notes := _notes(subjects, section):
            blocks.append(Bullets(notes))
    if blocks and (key := _key(case_set)):
        blocks.append(Paragraph(key, "quiet"))
    return blocks


def _alone(cases: Section, section: Section) -> Table:
    """One configuration: a grid where the cases fill one, else a list."""

    def by_metric(case: Case) -> tuple[str, str]:
        return _join(case.name, _at(case)), _metric(case, "\n")

    def by_name(case: Case) -> tuple[str, str]:
        return _at(case), _join(case.name, _metric(case, " "), "\n")

    layouts: list[Callable[[Case], tuple[str, str]]] = [by_metric]
    if all(key.x is not None for key in section):
        layouts.insert(0, by_name)
    for place in layouts:
        cells = {place(case): _cell(cases[key]) for key, case in section.items()}
        rows = list(dict.fromkeys(row for row, _ in cells))
        titles = list(dict.fromkeys(title for _, title in cells))
        is_grid = len(cells) >= MIN_FILLED * len(rows) * len(titles) and len(rows) > 1
        if is_grid and len(titles) <= MAX_COLUMNS and len(cells) == len(section):
            columns = [Column(one, [cells.get((row, one), "") for row in rows]) for one in titles]
            return Table([Column("", rows, is_text=True), *columns])
    return Table(
        [
            Column("", _labels(section, with_unit=False), is_text=True),
            Column("value", [_cell(cases[key]) for key in section]),
            Column("", [key.unit for key in section], is_text=True),
        ]
    )


def _across(subjects: list[Subject], section: Section) -> Table:
    """Configurations side by side, or one under another when they are many."""
    labels, first = _labels(section, with_unit=True), subjects[0].cases
    grid = [
        [
            _cell(one.cases.get(key), None if one.cases is first else first.get(key))
            for key in section
        ]
        for one in subjects
    ]
    names = [subject.label for subject in subjects]
    if len(subjects) > MAX_COLUMNS:
        labels, names, grid = names, labels, [list(cells) for cells in zip(*grid, strict=True)]
    columns = [Column(name, cells) for name, cells in zip(names, grid, strict=True)]
    return Table([Column("", labels, is_text=True), *columns])


def _labels(section: Section, with_unit: bool) -> list[str]:
    def label(case: Case) -> str:
        metric = _metric(case, " ") if with_unit else case.metric
        if case.name == case.metric:
            return _join(metric, _at(case))
        return _join(_join(case.name, _at(case)), metric, ": ")

    return [label(case) for case in section.values()]


def _metric(case: Case, space: str) -> str:
    return case.metric if case.unit in ("", case.metric) else f"{case.metric}{space}({case.unit})"


def _at(case: Case) -> str:
    return "" if case.x is None else f"{case.x_name or 'x'} {number(case.x)}"


def _join(first: str, second: str, between: str = ", ") -> str:
    return between.join(part for part in (first, second) if part)


def _cell(case: Case | None, reference: Case | None = None) -> str:
    if case is None:
        return ""
    if case.value is None:
        return UNKNOWN if case.status == "ok" else case.status
    text = ("~" if _is_unsteady(case) else "") + number(case.value, 3)
    if case.better and reference and reference.value and min(case.value, reference.value) > 0:
        return f"{text} ({factor(case.value / reference.value)}×)"
    return text


def _is_unsteady(case: Case) -> bool:
    return case.spread is not None and case.spread > UNSTEADY


def _notes(subjects: list[Subject], section: Section) -> list[str]:
    about: dict[str, dict[str, None]] = defaultdict(dict)
    for subject in subjects:
        for key in section:
            case = subject.cases.get(key)
            if case and case.note:
                about[case.note][case.name or case.metric] = None
    return [f"{listed(list(names))}: {note}" for note, names in about.items()]


def _key(case_set: CaseSet) -> str:
    subjects = case_set.subjects
    cases = [case for subject in subjects for case in subject.cases.values() if not case.role]
    sentences = []
    if any(len(subject.row.ok_trials) > 1 for subject in subjects):
        sentences.append("Each case is the median over its trials.")
    if len(subjects) > 1 and any(case.better for case in cases):
        sentences.append(f"In brackets: the value divided by that of {subjects[0].label}.")
    if any(map(_is_unsteady, cases)):
        sentences.append(f"~ marks a value whose repetitions spread by over {UNSTEADY:.0%}.")
    return " ".join(sentences)
