"""Runs one attempt at a trial."""

import glob
import math
import os
import socket
from dataclasses import replace
from pathlib import Path

import msgspec

from knobsweep.analysis.sources.workload import WorkloadSource
from knobsweep.analysis.summary import Progress
from knobsweep.base.sweep import paths, store
from knobsweep.base.sweep.markers import fill
from knobsweep.base.sweep.records import Configuration, Result, Round, Score, Start, now
from knobsweep.base.sweep.secrets import redact
from knobsweep.base.sweep.spending import STOPPING_S
from knobsweep.base.user_path import user_path
from knobsweep.launcher.host.buffering import line_buffered, live_bar_variables, needs_terminal
from knobsweep.launcher.host.keeping.messages import Order
from knobsweep.launcher.project import workspace
from knobsweep.launcher.project.copies.linked import change_text
from knobsweep.launcher.trial import outcome, scoring
from knobsweep.launcher.trial.progress import heartbeat
from knobsweep.launcher.trial.reading.tail import FoundFile, Tail, TrainersFile
from knobsweep.launcher.trial.site import RunContext, Site
from knobsweep.launcher.trial.starting import invocation, probing, provenance
from knobsweep.launcher.trial.starting.trackers import with_local_trackers
from knobsweep.launcher.trial.stopping import latest_end_s, stop_rules
from knobsweep.launcher.trial.stopping.observer import Observer
from knobsweep.launcher.trial.supervisor import Supervisor
from knobsweep.launcher.trial.upkeep import halting


def run_attempt(
    context: RunContext, site: Site, configuration: Configuration, round_: Round, directory: Path
) -> Result:
    """Start the trainer, supervise it to its end, and return the result for `directory`."""
    versions = provenance.versions(configuration.launch)
    place = workspace.enter(context.sweep_dir, configuration, directory)
    configuration, round_ = place.configuration, round_.for_trial(configuration)
    slurm = configuration.resources.slurm
    values = invocation.trial_values(
        configuration, context.sweep_dir, directory, round_.number, round_.seed
    ) | invocation.rendezvous_values(bool(slurm and slurm.nodes > 1))
    plain = invocation.invocation_of(configuration, values)
    plain = replace(plain, env=live_bar_variables(place.sources) | plain.env)
    call = site.place(plain, configuration.resources)
    invocation.write_inputs(configuration, values)
    start = _start_record(call.shown(), site, place, round_.seed, versions)
    store.write_record(directory / paths.START_FILE, start)
    if place.prepare():
        # Building a copy is no part of the trial's time.
        start = msgspec.structs.replace(start, started_at=now())
        store.write_record(directory / paths.START_FILE, start)

    output = Tail(directory / paths.LOG_FILE, configuration.log, copy_to=configuration.log_copy)
    trainers_file = _trainers_file(configuration, call.cwd, values, output)
    pulse = heartbeat.Heartbeat(directory)

    def on_progress(progress: Progress) -> None:
        pulse.beat(progress)
        context.listener.progress(directory, progress)

    context.listener.started(configuration, round_.number, directory)
    order = _order(call, site, place, round_, directory)
    output.path.touch()
    rules = stop_rules(configuration, round_)
    probe = probing.live_sources(configuration, directory)
    own = [WorkloadSource(directory / paths.STAGES_FILE)] * configuration.launch.takes_spec
    observer = Observer(output, [trainers_file, *probe, *own], configuration.log)
    ending = Supervisor(context, order, output, observer, rules).run(site, on_progress)
    score = None
    if scoring.is_due(configuration, round_, ending):
        scored = scoring.score(context, site, place, values, directory, pulse.beat)
        score = scored if isinstance(scored, Score) else None
        ending = ending if isinstance(scored, Score) else replace(ending, intervention=scored)
    traces = place.traces()
    if traces.changed_links:
        halting.halt(context.sweep_dir, change_text(traces.changed_links))
    trainers_file.keep(directory)
    place.leave()
    result = outcome.conclude(ending, site, configuration, output, trainers_file, traces)
    summary = redact(result.summary, call.secret_names)
    return msgspec.structs.replace(result, summary=summary, score=score)


def _trainers_file(
    configuration: Configuration, cwd: str, values: dict[str, str], output: Tail
) -> TrainersFile:
    options = configuration.log
    if not options.file:
        return FoundFile(output.path.parent / paths.WORK_DIR, options, output)
    pattern = fill(options.file, {name: glob.escape(value) for name, value in values.items()})
    return TrainersFile(str(Path(glob.escape(cwd)) / user_path(pattern)), options)


def _order(
    call: invocation.Invocation,
    site: Site,
    place: workspace.Workspace,
    round_: Round,
    directory: Path,
) -> Order:
    configuration = place.configuration
    order = site.order(call, place, directory / paths.LOG_FILE, latest_end_s(configuration, round_))
    env = with_local_trackers(line_buffered(order.env), configuration, directory)
    return replace(
        order,
        env=probing.with_probe(env, configuration, directory, round_.seed),
        on_terminal=needs_terminal(order.command[0], call.cwd, env),
        killed_at_s=math.inf if round_.limit_s is None else round_.limit_s + STOPPING_S / 2,
    )


def _start_record(
    call: invocation.Invocation,
    site: Site,
    place: workspace.Workspace,
    seed: int,
    versions: dict[str, str],
) -> Start:
    return Start(
        started_at=now(),
        command=call.command,
        cwd=call.cwd,
        env=call.env,
        seed=seed,
        device=site.slot.device,
        host=socket.gethostname(),
        pid=os.getpid(),
        slurm_job_id=site.job_id,
        versions=versions,
        git_commit=place.git.commit if place.git else None,
        git_dirty=place.git.is_dirty if place.git else None,
        code=place.code,
        isolation=place.isolation,
    )
