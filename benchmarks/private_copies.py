"""What a trial's private copy costs, beside making a copy with `cp` for each trial.

python benchmarks/private_copies.py [FOLDER]

FOLDER is on the disk to measure. Each trial overwrites a checkpoint, and makes a folder of logs.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from knobsweep.base.sweep.records import Configuration, Launch, Plan, now
from knobsweep.launcher.project import workspace
from knobsweep.launcher.schedule.folder import begin_sweep
from knobsweep.launcher.trial.upkeep.halting import close_sweep

SOURCE = Path(workspace.__file__).read_text()
TRIALS = 20


def write_project(folder: Path, data_files: int) -> None:
    names = [f"src/part{number % 20}/module{number}.py" for number in range(199)]
    for name in [*names, "out/ckpt.pt"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(SOURCE)
    for number in range(data_files // 1000):
        (label := folder / "data" / f"class{number}").mkdir(parents=True)
        for image in range(1000):
            (label / f"{image}.jpg").touch()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(scratch: Path, data_files: int) -> None:
    project, sweep = scratch / "project", scratch / "project" / "multirun"
    write_project(project, data_files)
    copy = ["cp", "-al" if data_files else "-a", project, scratch / "copy"]
    peer_s = seconds(lambda: subprocess.run(copy, check=True))
    peer_s += seconds(lambda: subprocess.run(["rm", "-r", scratch / "copy"], check=True))

    launch = Launch(command=["python", "src/part0/module0.py"], cwd=str(project))
    configuration = Configuration(id="000", name="one", launch=launch)

    def trial(number: int) -> None:
        (attempt := sweep / "trials" / "000" / str(number)).mkdir(parents=True)
        place = workspace.enter(sweep, configuration, attempt)
        place.prepare()
        cwd = Path(place.configuration.launch.cwd)
        (cwd / "out/ckpt.pt").write_text("weights")
        (cwd / "logs").mkdir()
        (cwd / "logs/metrics.csv").write_text("step,loss")
        place.traces()
        place.leave()

    sweep.mkdir()
    plan = Plan(created_at=now(), configurations=[configuration])
    freeze_s, first_s = seconds(lambda: begin_sweep(sweep, plan)), seconds(lambda: trial(0))
    trial_s = statistics.median(seconds(lambda n=n: trial(n)) for n in range(1, TRIALS + 1))
    close_s = seconds(lambda: close_sweep(sweep))
    print(
        f"200 files and {data_files:,} of data: {freeze_s + first_s + close_s:.2f} s once (freeze "
        f"{freeze_s:.2f}, first copy {first_s:.2f}, close {close_s:.2f}); {trial_s * 1e3:.1f} ms a "
        f"trial, which is {trial_s / peer_s:.2f} of `{' '.join(map(str, copy[:2]))}` and `rm -r` "
        f"({peer_s * 1e3:,.0f} ms)"
    )
    shutil.rmtree(project)


def main() -> None:
    for data_files in (0, 300_000):
        with tempfile.TemporaryDirectory(dir=next(iter(sys.argv[1:]), None)) as scratch:
            measure(Path(scratch).resolve(), data_files)


if __name__ == "__main__":
    main()
