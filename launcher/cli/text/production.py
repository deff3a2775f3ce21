"""The last lines of a production run: its final quality, its rate and its weights."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from knobsweep.base.protocol import Production
from knobsweep.base.sweep.store import StoredSweep
from knobsweep.base.sweep.summary import Summary
from knobsweep.base.wording import number


def production_outcome(sweep: StoredSweep) -> Iterator[str]:
    """Nothing for a sweep that `promote` did not start."""
    for trial in sweep.trials:
        if (production := trial.configuration.spec.production) and trial.summary.status == "ok":
            yield from _lines(trial.summary, production, sweep.directory)


def _lines(summary: Summary, production: Production, sweep_dir: Path) -> Iterator[str]:
    if quality := summary.final_quality:
        kind = "held-out" if quality.held_out else "training"
        value = f"{quality.name} {number(quality.value, 5)}"
        yield f"Final {kind} quality: {value} at step {quality.step:,}."
    # A built-in trainer knows its rate over all attempts. The summary is the last attempt's.
    whole_run = {case.metric: case.value for case in summary.cases if case.name == "whole run"}
    rate = whole_run.get("rate") or summary.sustained_tokens_per_s
    if rate and (expected := production.sweep_tokens_per_s):
        against = f"{rate / expected:.0%} of the sweep's {number(expected)}"
        yield f"Rate: {number(rate)} tokens/s, {against}."
    if stored := summary.facts.get("weights"):
        # The sweep's folder may have moved since, or be the mirror of one on a host.
        weights = sweep_dir.joinpath(*Path(str(stored)).parts[-3:])
        folder = shlex.quote(str(weights.parent))
        yield f"Weights: {weights}"
        yield f"Try them: python -m knobsweep.workloads.generate {folder} PROMPT"
