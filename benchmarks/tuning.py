"""What `knobsweep tune` claims, what whole runs then show, and what train-doctor finds.

python benchmarks/tuning.py planted [NAME...]    flaws in planted_trainer.py, with --budget 130s
python benchmarks/tuning.py FILE.yaml [NAME...]  your own scripts, with no argument

FILE maps each name to its `cwd` and its `command`, which should end by itself within a minute or
so. train-doctor is run if it is on the PATH, and is taken at its word.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

KNOBSWEEP = [sys.executable, "-m", "knobsweep"]
FLAWS = {
    "none": "--bf16",
    "workers": "workers",
    "anomaly": "anomaly",
    "three": "workers anomaly optimizer",
}


def output(command: list[str], cwd: Path) -> str:
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True).stdout


def whole_runs_s(lines: list[str], cwd: Path, runs: int) -> list[float]:
    """Time each shell line, in turns."""
    times_s: dict[str, list[float]] = {line: [] for line in lines}
    for _ in range(runs):
        for line, found in times_s.items():
            began = time.perf_counter()
            subprocess.run(line, shell=True, cwd=cwd, capture_output=True, check=True)
            found.append(time.perf_counter() - began)
    return [statistics.mean(times_s[line]) for line in lines]


def measure(name: str, cwd: Path, command: str, runs: int, mended: str | None = None) -> None:
    words, scratch = shlex.split(command), Path(tempfile.mkdtemp(prefix=f"tuning-{name}-"))
    began = time.perf_counter()
    options = ["--budget=130s"] if mended else []
    tune = [*KNOBSWEEP, "tune", "--json", f"--out={scratch}/sweep", *options, "--", *words]
    tuned = json.loads(output(tune, cwd))
    print(f"{name}: tune took {time.perf_counter() - began:.0f} s, in {scratch}", flush=True)
    if tuned["speedup"]:
        ours = output([*KNOBSWEEP, "promote", tuned["directory"]], cwd)
        before_s, after_s, *by_hand_s = whole_runs_s(
            [command, ours, *filter(None, [mended])], cwd, runs
        )
        print(f"  {tuned['comparisons'][0]['verdict']['best']}: claimed {tuned['speedup']:.2f}×")
        print(f"  whole runs: {before_s:.1f} s → {after_s:.1f} s, {before_s / after_s:.2f}×")
        for seconds in by_hand_s:
            print(f"  {seconds / after_s:.0%} of the speed of mending by hand ({seconds:.1f} s)")
    else:
        reasons = [one["verdict"]["reason"] for one in tuned.get("comparisons", ())]
        print("  it claims nothing.", *reasons)
    if shutil.which("train-doctor") and not mended:
        fix = ["train-doctor", "fix", "--json", "--no-card", f"--out={scratch}/peer", "--", *words]
        proven = json.loads(output(fix, cwd)).get("proven")
        print(f"  train-doctor: {proven['ratio']['point'] if proven else 1:.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=2, help="whole runs of each command")
    arguments = parser.parse_args()
    if arguments.what == "planted":
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(Path(__file__).with_name("planted_trainer.py"), Path(folder, "train.py"))
            for name in arguments.names or FLAWS:
                command = f"python train.py --flaws {FLAWS[name]}"
                measure(name, Path(folder), command, arguments.runs, mended="python train.py")
        return
    path = Path(arguments.what)
    scripts = yaml.safe_load(path.read_text())
    for name in arguments.names or scripts:
        measure(name, path.parent / scripts[name]["cwd"], scripts[name]["command"], arguments.runs)


if __name__ == "__main__":
    main()
