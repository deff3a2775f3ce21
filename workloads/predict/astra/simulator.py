"""Finds and runs the user's ASTRA-sim, and remembers its answers."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from knobsweep.base.atomic import write_atomic
from knobsweep.base.errors import UserError
from knobsweep.workloads.predict.astra.options import AstraOptions

BINARY_NAME = "AstraSim_Analytical_Congestion_Aware"
BINARY_VARIABLE = "KNOBSWEEP_ASTRA_SIM"
TRACE_PREFIX = "trace"
SYSTEM_FILE = "system.json"
NETWORK_FILE = "network.yml"
MEMORY_FILE = "memory.json"

# A cycle is a nanosecond.
_FINISHED = re.compile(r"sys\[(\d+)\](?: finished, |, Wall time: )(\d+)")
_REMEDY = "Check the simulator's settings, or choose --backend analytical."


def find_binary(options: AstraOptions) -> Path:
    name = options.binary or os.environ.get(BINARY_VARIABLE) or BINARY_NAME
    found = shutil.which(os.path.expanduser(name))  # noqa: PTH111 (a Path would drop a leading ./)
    if found is None:
        raise UserError(
            f"The astra backend needs ASTRA-sim, and no program '{name}' was found. Choose "
            "--backend analytical (in a sweep, workload.backend=analytical), or build "
            "github.com/astra-sim/astra-sim with its build/astra_analytical/build.sh and name the "
            f"{BINARY_NAME} that it makes in --astra-binary, workload.astra.binary or "
            f"${BINARY_VARIABLE}."
        )
    return Path(found).absolute()


class Simulator:
    def __init__(self, options: AstraOptions) -> None:
        self._options = options
        self._binary = find_binary(options)
        # Another build may answer differently.
        self._build = hashlib.sha256(self._binary.read_bytes()).digest()
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self._cache = Path(options.cache_dir or cache_home / "knobsweep" / "astra").expanduser()
        self._cycles: dict[str, int] = {}

    def run_s(self, files: dict[str, bytes]) -> float:
        key = hashlib.sha256(self._build + repr(sorted(files.items())).encode()).hexdigest()
        if key not in self._cycles:
            if self._options.files_dir:
                _write(files, Path(self._options.files_dir, key[:12]).expanduser())
            self._cycles[key] = self._recall(key) or self._simulate_and_store(key, files)
        return self._cycles[key] * 1e-9

    def _recall(self, key: str) -> int | None:
        if self._options.cache != "off":
            # An entry that is absent or damaged is simulated again.
            with suppress(OSError, ValueError):
                return max(0, int((self._cache / key).read_bytes()))
        return None

    def _simulate_and_store(self, key: str, files: dict[str, bytes]) -> int:
        # The simulator leaves a log folder where it runs.
        with tempfile.TemporaryDirectory(prefix="knobsweep-astra-") as folder:
            _write(files, Path(folder))
            cycles = self._simulate(Path(folder), sum(name.endswith(".et") for name in files))
        if self._options.cache == "read-write":
            try:
                self._cache.mkdir(parents=True, exist_ok=True)
                write_atomic(self._cache / key, f"{cycles}\n".encode())
            except OSError as error:
                raise UserError(
                    f"Cannot write to the cache {self._cache}: {error.strerror}. Set "
                    "XDG_CACHE_HOME to another folder, or make the cache read-only or off."
                ) from None
        return cycles

    def _simulate(self, folder: Path, ranks: int) -> int:
        command = [
            str(self._binary),
            f"--workload-configuration={folder / TRACE_PREFIX}",
            f"--system-configuration={folder / SYSTEM_FILE}",
            f"--network-configuration={folder / NETWORK_FILE}",
            f"--remote-memory-configuration={folder / MEMORY_FILE}",
        ]
        try:
            run = subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self._options.timeout_s,
                encoding="utf-8",
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            limit_s = self._options.timeout_s
            raise UserError(f"ASTRA-sim did not end within {limit_s:g} s. {_REMEDY}") from None
        except OSError as error:
            raise UserError(f"Cannot run {self._binary}: {error.strerror}. {_REMEDY}") from None
        cycles = {int(rank): int(count) for rank, count in _FINISHED.findall(run.stdout)}
        if run.returncode or len(cycles) < ranks:
            last_words = " ".join(run.stdout.split())[-300:]
            raise UserError(
                f"ASTRA-sim ended with code {run.returncode}, and {len(cycles)} of {ranks} ranks "
                f"had finished. Its last words: {last_words!r}. {_REMEDY}"
            )
        return max(cycles.values())


def _write(files: dict[str, bytes], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
