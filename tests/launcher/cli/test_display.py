import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
from support.cli import SCRIPTED
from support.sweeps import failed, sweep

from knobsweep.analysis.summary import Progress
from knobsweep.launcher.cli.progress.live_table import LiveTable, RunningTrial

SLOW = (*SCRIPTED, "workload.env.STEP_S=0.04")
PAIR = ("-m", *SCRIPTED, "+workload.env.RATE=100,200", "repeats=2", "hydra.sweep.dir=out")


def on_a_terminal(project, *arguments, term="xterm", stdout=None):
    """Return all that the command sent to its terminal, without the control codes."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "knobsweep", *arguments],
        cwd=project.folder,
        env=project.env | {"TERM": term, "COLUMNS": "100"},
        stdout=stdout or theirs,
        stderr=theirs,
    ):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    return re.sub(r"\x1b\[[\d;?]*\w|\r", "", screen.decode())


def test_a_pipe_gets_progress_as_plain_lines(project):
    piped = project.run(*SLOW, "workload.env.STEPS=70").stderr
    assert re.search(r"round 1: \d+/300 s, step \d+, 1,000 tokens/s", piped)
    assert "\x1b" not in piped


def test_a_terminal_gets_a_table_and_ends_on_the_verdict_and_the_next_command(project):
    screen = on_a_terminal(project, *PAIR)
    assert "BENCH" not in screen
    assert re.search(r"2 of 4 trials done, about \d+s left\nconfiguration +done +tokens/s", screen)
    assert re.search(r"RATE=100 +2/2 +100\nRATE=200 +2/2 +200", screen)
    assert re.search(r"Verdict: faster\..*Next:.*\n  knobsweep promote out .*\n$", screen, re.S)


def test_a_terminal_is_told_once_of_each_failure(project):
    screen = on_a_terminal(project, *PAIR[:3], "+workload.env.FAULT=none,crash", "repeats=2")
    assert screen.count("  Its log: multirun/") == 1
    assert "  | ValueError: the shapes do not match" in screen
    assert re.search(r"FAULT=crash +2/2 +crashed", screen)


@pytest.mark.parametrize("way", ["redirected", "dumb terminal", "one run"])
def test_scripts_keep_their_bench_lines(project, way):
    if way == "redirected":
        with (project.folder / "said").open("w") as file:
            assert "4 of 4 trials done" in on_a_terminal(project, *PAIR, stdout=file)
        said = (project.folder / "said").read_text()
    elif way == "dumb terminal":
        said = on_a_terminal(project, *PAIR, term="dumb")
    else:
        said = on_a_terminal(project, *SCRIPTED)
    assert said.count("BENCHMARK config=") == (1 if way == "one run" else 4)


def test_a_large_sweep_shows_the_baseline_the_running_trial_and_the_fastest(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shared = "a_long_name_of_a_knob=1,another_long_name=2"
    rates = {f"{shared},n={n}": [1000 + n] for n in range(40)}
    stored = sweep(rates | {f"{shared},n=last": [failed("pending")]})
    running = RunningTrial(stored.plan.configurations[-1], 1, Progress(step=7, samples_per_s=9.5))
    count, _, *rows, more = LiveTable(stored).lines([running], "")
    assert count.startswith("40 of 41 trials done") and more == "and 29 more"
    names = [row.split()[0] for row in rows]
    assert names == ["baseline", *(f"n={n}" for n in range(30, 40)), "n=last"]
    assert rows[-1].endswith("step 7, 9.50 samples/s")
