"""What `knobsweep compare` answers: keep, discard or not settled."""

import shlex
from typing import Any

from knobsweep.analysis.report import Report
from knobsweep.analysis.report.sections.matrix import interval_cell, speedup_cell
from knobsweep.analysis.report.sections.notes import failures
from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.analysis.verdict.rows import Row
from knobsweep.base.wording import counted, number, percent, printable

EXIT_CODES = {"keep": 0, "discard": 1, "not settled": 3}
_DECISIONS = {"faster": "keep", "baseline": "discard", "inconclusive": "not settled"}
_LAST_LINES = 5


def decision_of(report: Report, why_halted: str | None) -> dict[str, Any]:
    """Return the JSON, whose fields docs/job.md lists."""
    comparison, *others = report.comparisons
    verdict, rows = comparison.verdict, comparison.configurations
    # A halt for lack of evidence is told by the verdict itself.
    halted = None if verdict.lacks not in (None, "enough_trials") else why_halted
    decision = "not settled" if others or halted else _DECISIONS[verdict.kind]
    edit = next((row for row in rows if not row.is_baseline), None)
    speedup = edit and edit.speedup
    reason = _why_discarded(edit, comparison) if edit and decision == "discard" else verdict.reason
    if others:
        reason = "The two ran on different devices or data, so they do not compare."
    needed = verdict.repeats_needed if decision == "not settled" else None
    advice = [f"Compare again with max_repeats={needed}, which may settle it."] if needed else []
    return {
        "decision": decision,
        "reason": halted or reason,
        "lacks": verdict.lacks,
        "objective": comparison.rules.objective,
        "measure": comparison.measure.label,
        "better": comparison.measure.better,
        "speedup": speedup and speedup.value,
        "speedup_low": speedup and speedup.low,
        "speedup_high": speedup and speedup.high,
        "against": _side(comparison.baseline),
        "edit": _side(edit),
        "notes": [*verdict.caveats, *failures(comparison), *advice],
        "directory": str(report.sweeps[0].directory),
    }


def decision_text(decision: dict[str, Any]) -> str:
    sides = list(filter(None, (decision["against"], decision["edit"])))
    width, lines = max(len(side["name"]) for side in sides), []
    for side in sides:
        spread = "" if side["spread"] is None else f" ±{side['spread']:.1%}"
        figure = f"{decision['measure']} {number(side['value'], 5)}{spread}"
        reused = f", {side['reused']} reused" if side["reused"] else ""
        trials = f"{counted(side['trials'], 'trial')}{reused}"
        lines.append(
            f"{side['name']:{width}}  {figure if side['value'] else side['status']} ({trials})"
        )
        lines += [f"  | {line}" for line in side["last_lines"]]
    lines.append(f"{decision['decision'].capitalize()}: {decision['reason']}")
    lines += [f"- {note}" for note in decision["notes"]]
    lines.append(f"More: knobsweep report {shlex.quote(decision['directory'])}")
    return "\n".join(map(printable, lines))


def _why_discarded(edit: Row, comparison: Comparison) -> str:
    if edit.standing == "rejected":
        return f"{'; '.join(edit.reasons)}."
    rules = comparison.rules
    return (
        f"{edit.name} is {comparison.objective.claim(speedup_cell(edit.speedup))} "
        f"({percent(rules.confidence)} interval {interval_cell(edit.speedup)}), which rules out a "
        f"gain of {percent(rules.margin)}."
    )


def _side(row: Row | None) -> dict[str, Any] | None:
    if row is None:
        return None
    starts, revision = [t.start for t in row.trials if t.start], row.configuration.launch.revision
    return {
        "name": row.name,
        "commit": revision and revision.commit,
        "status": row.status,
        "value": row.value,
        "spread": row.spread,
        "quality": row.quality and row.quality.value,
        "trials": len(starts),
        "reused": sum(start.is_reused for start in starts),
        "last_lines": row.faults[-1].summary.last_lines[-_LAST_LINES:] if row.faults else [],
    }
