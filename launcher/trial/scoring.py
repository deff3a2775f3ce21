"""Runs `workload.evaluate` on what a trial left, and reads the score that it prints."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from knobsweep.analysis.summary import Intervention, Progress
from knobsweep.base.file_end import read_end
from knobsweep.base.sweep import paths
from knobsweep.base.sweep.records import Configuration, Round, Score
from knobsweep.base.sweep.secrets import redact
from knobsweep.base.sweep.summary import LogOptions, direction_of
from knobsweep.launcher.project.workspace import Workspace
from knobsweep.launcher.trial.reading.tail import Tail
from knobsweep.launcher.trial.site import RunContext, Site
from knobsweep.launcher.trial.starting.invocation import invocation_of
from knobsweep.launcher.trial.stopping.observer import Observer
from knobsweep.launcher.trial.supervisor import ProcessEnd, Supervisor

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)(?![\w/:.])"
_PAIR = re.compile(rf"""(?i)\b([a-z][\w/@.-]*)["']?(?:\s*[=:]\s*["']?| +)({_NUMBER})""")


def is_due(configuration: Configuration, round_: Round, ending: ProcessEnd) -> bool:
    """A trial that failed, or that only screens, has left nothing worth scoring."""
    has_ended_well = (
        ending.intervention.status == "ok" if ending.intervention else not ending.exit_code
    )
    is_trial = round_.phase != "screen" and not configuration.spec.production
    return bool(configuration.launch.evaluate) and has_ended_well and is_trial


def score(
    context: RunContext,
    site: Site,
    place: Workspace,
    values: dict[str, str],
    directory: Path,
    on_progress: Callable[[Progress], None],
) -> Score | Intervention:
    """Run it where the trainer ran, without the knobs. The sweep may be stopped meanwhile."""
    configuration, launch = place.configuration, place.configuration.launch
    launch = msgspec.structs.replace(
        launch,
        command=launch.evaluate,
        trial_words=0,
        env={name: x for name, x in launch.env.items() if name not in launch.knob_variables},
        unset_env=[*launch.unset_env, *launch.knob_variables],
    )
    plain = invocation_of(msgspec.structs.replace(configuration, launch=launch), values)
    call = replace(site.place(plain, configuration.resources), unset_env=plain.unset_env)
    log = directory.absolute() / paths.EVALUATION_FILE
    log.touch()
    order = site.order(call, place, log, configuration.limits.deadline_s(configuration.budget_s))
    output = Tail(log, LogOptions())
    observer = Observer(output, [], LogOptions())
    ending = Supervisor(context, order, output, observer, []).run(site, on_progress)
    cut = site.interruption() or ending.intervention
    if cut and cut.status != "crashed":
        return cut
    text = redact(read_end(log), call.secret_names)
    last = text.strip().rpartition("\n")[2][-200:]
    if cut or ending.exit_code:
        is_late = ending.duration_s >= order.limit_s
        why = "it ran past timeout_s" if is_late else (cut and cut.reason) or last or "no message"
        return Score(problem=f"workload.evaluate failed ({why}); mend it, and sweep again")
    return read_score(text, configuration.verdict.metric)


def read_score(text: str, metric: str | None) -> Score:
    """Take it from the last line that has one: `metric`, else a telling name, else any number."""
    lines = [line.strip() for line in reversed(text.splitlines()) if line.strip()]
    pairs = [pair for line in lines for pair in _PAIR.findall(line)]
    if metric:
        found = [pair for pair in pairs if pair[0] == metric]
    else:
        last = lines[0] if lines else ""
        found = [("score", last)] if re.fullmatch(_NUMBER, last, re.IGNORECASE) else []
        found += [pair for pair in pairs if direction_of(pair[0])] or _PAIR.findall(last)
    if not found:
        example = f"{metric or 'val_loss'}=1.23"
        return Score(problem=f"workload.evaluate printed no score; have it end with `{example}`")
    name, value = found[0][0], float(found[0][1])
    if not math.isfinite(value):
        return Score(name=name, problem=f"workload.evaluate gave {name}={value}")
    return Score(name=name, value=value)
