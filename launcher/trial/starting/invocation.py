"""Fills a frozen launch with the values of one trial."""

import os
import re
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from knobsweep.base.duration import seconds_text
from knobsweep.base.protocol import SPEC_VARIABLE
from knobsweep.base.sweep.markers import fill, map_text, secret_names
from knobsweep.base.sweep.paths import STAGES_FILE, WORK_DIR
from knobsweep.base.sweep.records import Configuration
from knobsweep.base.sweep.store import write_record

SPEC_FILE = "spec.json"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]+")


@dataclass(frozen=True)
class Invocation:
    """The command of one attempt. Secrets are still markers, so it can be shown and stored."""

    command: list[str]
    cwd: str
    env: dict[str, str]
    unset_env: list[str]

    def shown(self) -> "Invocation":
        """The same in plain text, for a reader. Only secrets stay markers. It cannot be run."""
        command, env = map_text([self.command, self.env], lambda text: fill(text, {}, {}))
        return Invocation(command, self.cwd, env, self.unset_env)

    @property
    def secret_names(self) -> list[str]:
        return secret_names([*self.command, *self.env.values()])

    def shell_line(self) -> str:
        """What a user would type to run it. It is safe to print on a terminal."""
        unset = [word for name in self.unset_env for word in ("-u", name)]
        words = ["env", *unset, *(f"{name}={value}" for name, value in self.env.items())]
        words = words if words[1:] else []
        steps = [f"cd {shlex.quote(self.cwd)}", shlex.join(words + self.command)]
        steps[1:1] = [f': "${{{name}:?export this secret first}}"' for name in self.secret_names]
        # Markers and control characters are always inside single quotes.
        variables = {name: f"'\"${name}\"'" for name in [*self.secret_names, "PATH"]}
        return _CONTROL.sub(_printf, fill(" && ".join(steps), {}, variables))

    def real_command(self) -> list[str]:
        return [fill(word, {}, os.environ) for word in self.command]

    def real_env(self) -> dict[str, str]:
        inherited = {
            name: value for name, value in os.environ.items() if name not in self.unset_env
        }
        return inherited | {name: fill(value, {}, os.environ) for name, value in self.env.items()}


def _printf(characters: re.Match[str]) -> str:
    octal = "".join(f"\\{byte:03o}" for byte in characters[0].encode())
    return f"'\"$(printf '{octal}')\"'"


def trial_values(
    configuration: Configuration, sweep_dir: Path, directory: Path, round_number: int, seed: int
) -> dict[str, str]:
    """Return the value of each `${trial:...}`, for the attempt whose folder is `directory`."""
    return {
        "configuration": configuration.id.partition("-")[0].lstrip("0") or "0",
        "dir": str(directory.absolute() / WORK_DIR),
        "sweep_dir": str(sweep_dir.absolute()),
        "round": str(round_number),
        "seed": str(seed),
        "time_budget_s": seconds_text(configuration.budget_s),
    }


def rendezvous_values(is_multi_node: bool) -> dict[str, str]:
    """Find a free port for torch.distributed, so that trials side by side do not meet."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = socket.gethostname() if is_multi_node else "127.0.0.1"
    return {"master_addr": address, "master_port": str(port)}


def invocation_of(configuration: Configuration, values: dict[str, str]) -> Invocation:
    launch = configuration.launch
    env = {
        "PYTHONUNBUFFERED": "1",
        "KNOBSWEEP_SEED": values["seed"],
        "KNOBSWEEP_TIME_BUDGET_S": values["time_budget_s"],
        "KNOBSWEEP_TRIAL_DIR": values["dir"],
    }
    if configuration.launch.takes_spec:
        env[SPEC_VARIABLE] = str(Path(values["dir"], SPEC_FILE))
    if "master_port" in values:
        # torchrun takes the default of each option from a PET_ variable.
        for prefix in ("", "PET_"):
            env[f"{prefix}MASTER_ADDR"] = values["master_addr"]
            env[f"{prefix}MASTER_PORT"] = values["master_port"]
    env |= {name: fill(value, values) for name, value in launch.env.items()}
    command = [fill(word, values) for word in launch.command]
    return Invocation(command, fill(launch.cwd, values, {}), env, launch.unset_env)


def write_inputs(configuration: Configuration, values: dict[str, str]) -> None:
    """Write the files that the trainer reads from its trial's folder."""
    directory = Path(values["dir"])
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in configuration.launch.files.items():
        (directory / name).write_bytes(fill(text, values, {}).encode())
    if configuration.launch.takes_spec:
        spec = map_text(configuration.spec, lambda text: fill(text, values, {}))
        spec = replace(spec, seed=int(values["seed"]), trial_dir=str(directory))
        spec = replace(spec, stages_file=str(directory.with_name(STAGES_FILE)))
        write_record(directory / SPEC_FILE, spec)
