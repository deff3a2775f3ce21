"""The versions that a trial ran with."""

import contextlib
import functools
import os
import platform
import re
import subprocess
from pathlib import Path

import msgspec

from knobsweep import __version__
from knobsweep.base.interpreter import find_program
from knobsweep.base.sweep.markers import fill
from knobsweep.base.sweep.records import Launch
from knobsweep.launcher.host.gpus import driver_version

_PATHS = ("PATH", "PYTHONPATH")
# Imports nothing of the trainer's, so that it takes no longer than starting Python.
_VERSIONS_SCRIPT = """\
import importlib.metadata as metadata, json, platform
versions = {"python": platform.python_version()}
for name in ("torch", "mlx"):
    for each in metadata.distributions(name=name):
        versions.setdefault(name, each.version)
print(json.dumps(versions))
"""


def versions(launch: Launch) -> dict[str, str]:
    """Return our versions and, if its interpreter is known, the trainer's Python and torch."""
    env = {name: fill(launch.env[name], {}, os.environ) for name in _PATHS if name in launch.env}
    python = _interpreter(launch, env.get("PATH"))
    return _our_versions() | (_trainers_versions(python, env.get("PYTHONPATH")) if python else {})


def _interpreter(launch: Launch, path: str | None) -> str | None:
    program = launch.command[0] if launch.command else ""
    found = find_program(program, launch.cwd, path)
    if found is None or re.fullmatch(r"python[\d.]*", Path(found).name):
        return found
    # A tool such as torchrun runs in the environment that it is installed in.
    with contextlib.suppress(OSError), Path(found).open("rb") as file:
        if named := re.fullmatch(rb"#!(/\S*/python[\d.]*)\s*", file.readline(1000)):
            return os.fsdecode(named[1])
    return None


@functools.cache
def _our_versions() -> dict[str, str]:
    found = {"knobsweep": __version__, "os": platform.platform(), "driver": driver_version()}
    return {name: version for name, version in found.items() if version}


@functools.cache
def _trainers_versions(python: str, python_path: str | None) -> dict[str, str]:
    env = dict(os.environ) | ({} if python_path is None else {"PYTHONPATH": python_path})
    try:
        printed = subprocess.check_output(
            [python, "-c", _VERSIONS_SCRIPT],
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=30,
        )
        return msgspec.json.decode(printed, type=dict[str, str])
    except (OSError, subprocess.SubprocessError, msgspec.DecodeError):
        return {}
