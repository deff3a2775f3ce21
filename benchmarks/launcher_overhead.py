"""The launcher's own cost, beside a plain Hydra app that starts the same no-op subprocess.

python benchmarks/launcher_overhead.py
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

HYDRA_APP = """
import subprocess
import hydra

@hydra.main(version_base="1.3", config_path="plain", config_name="config")
def main(config):
    subprocess.run(["sh", "noop.sh", str(config.knobs.index)], check=True)

main()
"""
HYDRA_GROUPS = {
    "hardware": "device: cpu\ngpus: 1",
    "model": "width: 64\ndepth: 8",
    "knobs": "index: 0\nbatch_size: 8",
    "workload": "name: noop",
}
# Notes when the first trial starts, and prints enough for a trial to count as ok.
NOOP = "[ -e first ] || : >first\necho step=1 tps=100\necho step=2 tps=100\n"
CHATTY = """
import time
start = time.monotonic()
for step in range(1, 3001):
    print(f"step={step} tps={1000 + step % 7} bpb={1 + 9 / step:.4f} vram=900MiB")
    time.sleep(max(0, start + step / 100 - time.monotonic()))
"""
KNOBSWEEP = [str(Path(sys.executable).with_name("knobsweep"))]
PLAIN = [sys.executable, "app.py"]


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    first_trial_s: float


def write_apps(folder: Path) -> None:
    defaults = "".join(f"  - {group}: one\n" for group in HYDRA_GROUPS)
    files = {"app.py": HYDRA_APP, "noop.sh": NOOP, "chatty.py": CHATTY}
    files["plain/config.yaml"] = f"defaults:\n{defaults}  - _self_\n"
    files |= {f"plain/{group}/one.yaml": text for group, text in HYDRA_GROUPS.items()}
    files["small.log"] = "".join(f"step={n} tps=100 bpb=2 vram=9MiB\n" for n in range(600))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def measure(folder: Path, command: list[str]) -> Cost:
    """CPU time includes every child, on both sides."""
    first = folder / "first"
    first.unlink(missing_ok=True)
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.time()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after, wall_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.time() - started
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(wall_s, cpu_s, first.stat().st_mtime - started if first.exists() else 0.0)


def medians(folder: Path, commands: list[list[str]], rounds: int) -> list[Cost]:
    """The commands take turns, so that a change in the machine's speed falls on all."""
    runs = [[measure(folder, command) for command in commands] for _ in range(rounds)]
    return [
        Cost(*(statistics.median(getattr(c, name) for c in costs) for name in Cost.__annotations__))
        for costs in zip(*runs, strict=True)
    ]


def sweep_of(count: int) -> list[str]:
    noop = ["workload=command", "workload.command=sh noop.sh", "workload.pass_knobs=dashes"]
    return [*KNOBSWEEP, "-m", *noop, "repeats=1", f"+knobs.index=range({count})"]


def supervision_share(folder: Path) -> float:
    """The CPU share of the driver and its guardian, over 20 s in the middle of a trial."""
    command = [*KNOBSWEEP, "workload=command", f"workload.command=[{sys.executable},chatty.py]"]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        time.sleep(5)
        driver = psutil.Process(run.pid)
        ours = [driver, *(each for each in driver.children() if "chatty.py" not in each.cmdline())]
        before_s = sum(sum(each.cpu_times()[:2]) for each in ours)
        time.sleep(20)
        used_s = sum(sum(each.cpu_times()[:2]) for each in ours) - before_s
        run.communicate()
    return used_s / 20


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_apps(folder)
        plain_sweep = [*PLAIN, "-m", "knobs.index=range(200)"]
        plain, ours, large = medians(folder, [plain_sweep, sweep_of(200), sweep_of(2000)], 3)
        quick = [PLAIN, [*KNOBSWEEP, "--help"], [*KNOBSWEEP, "summarize", "small.log"]]
        one_job, help_, summarize = medians(folder, quick, 9)
        share = supervision_share(folder)
    rows = [
        ("CPU per trial, 200 configurations", ours.cpu_s / 200, plain.cpu_s / 200),
        ("until the first trial starts", ours.first_trial_s, plain.first_trial_s),
        ("--help, against one Hydra job", help_.wall_s, one_job.wall_s),
        ("summarize, against one Hydra job", summarize.wall_s, one_job.wall_s),
    ]
    print(f"{'':36}{'knobsweep':>12}{'plain Hydra':>13}{'ratio':>7}")
    for name, ours_s, theirs_s in rows:
        print(f"{name:36}{ours_s * 1e3:9.1f} ms{theirs_s * 1e3:10.1f} ms{ours_s / theirs_s:7.2f}")
    print(f"2,000 configurations take {large.wall_s / ours.wall_s:.1f} times as long as 200")
    print(f"supervising 100 lines a second takes {share:.2%} of one core")


if __name__ == "__main__":
    main()
