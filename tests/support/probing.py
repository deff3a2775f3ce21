"""Runs Python with the probe, without a sweep around it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from knobsweep.analysis.sources.events import Events
from knobsweep.analysis.sources.probe import read_probe
from knobsweep.launcher import probe

STARTUP = Path(probe.__file__).with_name("startup")
SCENARIOS = Path(__file__).with_name("torch_scenarios.py")
# Another interpreter with torch, to try the probe under other versions.
PYTHON = os.environ.get("KNOBSWEEP_TEST_PYTHON", sys.executable)


class Run(NamedTuple):
    # What the trainer counted by itself.
    truth: dict
    events: Events


class Runs(dict):
    def __getitem__(self, name):
        run = super().__getitem__(name)
        if "skip" in run.truth:
            pytest.skip(run.truth["skip"])
        return run


def run_python(folder, *arguments, is_probed=True, python_path=(), **variables):
    (folder / "probe").mkdir(parents=True, exist_ok=True)
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", probe.FOLDER_VARIABLE: "probe"} | variables
    env["PYTHONPATH"] = os.pathsep.join(map(str, [STARTUP] * is_probed + list(python_path)))
    done = subprocess.run(
        [PYTHON, *map(str, arguments)], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def run_scenarios(folder, names, is_probed=True, **orders):
    variables = {probe.ORDERS_VARIABLE: json.dumps(orders)}
    run_python(folder, SCENARIOS, *names, is_probed=is_probed, **variables)
    truths = {name: json.loads((folder / name / "truth.json").read_text()) for name in names}
    return Runs({name: Run(truths[name], read_probe(folder / name / "probe")) for name in names})
