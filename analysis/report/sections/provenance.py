"""Where a report's figures came from, and under which rules they were judged."""

import shlex

from knobsweep import __version__
from knobsweep.analysis.report.document import Block, Column, Heading, Listing, Paragraph, Table
from knobsweep.analysis.report.model import Report
from knobsweep.base.sweep.records import Device
from knobsweep.base.sweep.store import StoredSweep
from knobsweep.base.wording import counted, listed, percent


def provenance_blocks(report: Report) -> list[Block]:
    rules = dict.fromkeys(
        f"objective {one.objective}, confidence {percent(one.confidence)}, "
        f"margin {percent(one.margin)}, quality tolerance {percent(one.quality_tolerance)}"
        for one in (comparison.rules for comparison in report.comparisons)
    )
    closing = Paragraph(f"Judged by knobsweep {__version__}: {'; '.join(rules)}.", "quiet")
    blocks = [block for sweep in report.sweeps for block in (_facts(sweep), *_reported(sweep))]
    return [Heading("Provenance"), *blocks, closing]


def _device(device: Device) -> str:
    cpus = f" with {counted(device.cpus, 'CPU')}" if device.cpus else ""
    return f"{device.count} × {device.name}{cpus}"


def _reported(sweep: StoredSweep) -> list[Block]:
    facts: dict[str, dict[str, None]] = {}
    for trial in sweep.trials:
        for name, value in trial.summary.facts.items():
            facts.setdefault(name, {})[str(value)] = None
    lines = [f"{name}: {listed(list(values))}" for name, values in facts.items()]
    return [Listing("What the trials reported", lines)] if lines else []


def _facts(sweep: StoredSweep) -> Table:
    plan = sweep.plan
    starts = [trial.start for trial in sweep.trials if trial.start]
    facts = {
        "folder": [str(sweep.directory)],
        "command": [shlex.join(plan.command)] if plan.command else [],
        "created": [plan.created_at],
        "trials": [f"{len(sweep.trials):,}"],
        "rounds": [f"{len(sweep.rounds)} (repeats={plan.repeats}, seed={plan.seed})"]
        * bool(starts),
        "device": [_device(start.device) for start in starts if start.device],
        "code fingerprint": [start.code or "" for start in starts],
        "host": [start.host for start in starts],
        "git commit": [
            start.git_commit + (" with changes" if start.git_dirty else "")
            for start in starts
            if start.git_commit
        ],
    }
    for start in starts:
        for name, version in start.versions.items():
            facts.setdefault(f"{name} version", []).append(version)
    for trial in sweep.trials:
        facts.setdefault("log format", []).append(trial.summary.format or "")
    known = {
        name: listed(distinct)
        for name, values in facts.items()
        if (distinct := list(dict.fromkeys(filter(None, values))))
    }
    return Table([Column("", list(known), True), Column("", list(known.values()), True)])
