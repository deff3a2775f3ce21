"""A scripted trainer. Variables set its rate and its faults; it uses the standard library alone."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

env = os.environ
trial_dir = Path(env.get("KNOBSWEEP_TRIAL_DIR", ".")).parent
fault = env.get("FAULT", "")
if env.get("FAULT_TRIES") and int(trial_dir.name.rpartition("-")[2]) > int(env["FAULT_TRIES"]):
    fault = ""
rate = float(env.get("RATE") or 1000 * int(env.get("HYDRA_BATCH_SIZE", 1)))
seen = {"argv": sys.argv[1:], "env": dict(env), "cwd": str(Path.cwd()), "pid": os.getpid()}


def journal(event, **details):
    if "JOURNAL" in env:
        entry = {"event": event, "trial": str(trial_dir), "time": time.time(), **details}
        with Path(env["JOURNAL"]).open("a") as file:
            file.write(json.dumps(entry) + "\n")


def start_sleeper(**options):
    code = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(120)"
    journal("child", pid=subprocess.Popen([sys.executable, "-c", code], **options).pid)


if fault == "exit_0_on_term":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
if fault == "ignore_term":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if env.get("CHILDREN"):
    start_sleeper(env={})
    start_sleeper(start_new_session=True)
journal("start", **seen)

if fault == "no_metrics":
    sys.exit(print("hello, and goodbye"))
for step in range(1, int(env.get("STEPS", 60)) + 1):
    quality = "nan" if fault == "nan" and step > 5 else f"{2 + 100 / step:.4f}"
    print(f"step={step} tps={rate} bpb={quality} vram={900 if step == 2 else 500}MiB")
    time.sleep(float(env.get("STEP_S", 0)))

if fault in ("hang", "nan", "exit_0_on_term", "ignore_term"):
    time.sleep(120)
while fault == "flood":
    print("x" * 10_000)
if fault == "oom":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
if fault == "port":
    sys.exit("RuntimeError: The server socket has failed to bind: Address already in use")
if fault == "crash":
    raise ValueError("the shapes do not match")
if fault == "segfault":
    os.kill(os.getpid(), signal.SIGSEGV)
journal("end")
