"""The text of `knobsweep --help`."""

import textwrap
from pathlib import Path

import knobsweep.conf

_TEXT = """\
knobsweep: which configuration is fastest, at no loss of quality, and am I sure?

Your trainer, unchanged
  knobsweep tune -- python train.py      find what makes it faster, and confirm it
  knobsweep profile -- python train.py   one short run: where a step's time goes
  knobsweep compare -- python train.py   keep or discard: your edits against the last commit

A sweep over your own knobs, which ends with a verdict
  knobsweep init --knob batch_size=8,16 -- python train.py
  knobsweep -m --config-dir sweeps workload=trainer knobs.batch_size=8,16

Afterwards
  knobsweep report DIR...                the matrix and the verdict, from sweeps or logs
  knobsweep status|resume|cancel DIR
  knobsweep add DIR OVERRIDES            more configurations for a stored sweep
  knobsweep promote DIR                  the real run, with the winner's settings
  knobsweep export DIR                   to MLflow or W&B
  knobsweep summarize LOG...             read logs that already exist

Built-in workloads
  knobsweep knobs=b16                    one configuration; with -m, a sweep
  knobsweep bench --config NAME --time N
  knobsweep predict                      time and memory from an analytical model

Each subcommand has its own --help.

Config groups (group=option)
{groups}

Keys (key=value; --cfg job shows them all)
  repeats        trials of each configuration: 1, 3 in a sweep, or auto to race them
  search=auto    choose which configurations to run, within budget=2h or max_trials=60
  where          keep the configurations for which a condition holds
  time_budget_s  how long each trial trains
  timeout_s      when a trial is stopped as late; stall_s, when as silent
  baseline       the configuration that the others are compared with
  dry_run=true   list the trials, their commands and their time, and run nothing
  detach=true    submit to Slurm and return
  hardware.ssh.host=HOST run on that machine, and mirror the sweep here
  hydra.sweep.dir=PATH   where the sweep lands (default: multirun/DATE/TIME)

Flags
  -m, --multirun      sweep over a,b or range(1,5) or glob(*)
  --config-dir DIR    your own group files; they win over built-in ones
  --config-name NAME  another primary config
  --cfg job           show the config (--resolve, --package KEY); --info for Hydra's view
  --json              print only JSON on stdout
  --version

Tab completion: eval "$(knobsweep -sc install=bash)"
"""


def help_text(user_dir: Path | None) -> str:
    groups: dict[str, set[str]] = {}
    for folder in filter(None, [Path(knobsweep.conf.__file__).parent, user_dir]):
        for path in folder.glob("*/*.[yY]*[mM][lL]"):
            groups.setdefault(path.parent.name, set()).add(path.stem)
    lines = (
        textwrap.fill(
            ", ".join(sorted(options)),
            92,
            initial_indent=f"  {group:9} ",
            subsequent_indent=" " * 12,
        )
        for group, options in sorted(groups.items())
    )
    return _TEXT.format(groups="\n".join(lines)).rstrip()
