"""`knobsweep compare`: keep, discard or not settled."""

import importlib
import json
from pathlib import Path

import pytest

TRAINER = """
import os, random
RATE, LOSS = {rate}, {loss}
luck = random.Random(os.environ["KNOBSWEEP_SEED"]).gauss(1, 0.01)
for step in range(1, 61):
    loss = LOSS * luck * (1 + 1 / step)
    print(f"step={{step}} tokens={{step}}000 tps={{RATE}} val_loss={{loss:.4f}}")
"""


def test_a_loop_of_edits_is_answered_by_exit_codes_and_leaves_git_clean(project):
    def compare(expect, *flags, **edit):
        project.write("train.py", TRAINER.format(**{"rate": 1000, "loss": 2} | edit))
        return project.run("compare", *flags, "--", "python", "train.py", expect=expect).stdout

    project.write("train.py", TRAINER.format(rate=1000, loss=2))
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "first")

    worse = compare(1, rate=1500, loss=2.5)
    assert "Discard: " in worse and len(worse.splitlines()) <= 5
    assert project.git("status", "--short") == "M train.py"
    broken = json.loads(compare(1, "--json", rate="1 / 0"))
    assert broken["against"]["reused"] == 1 and "ZeroDivisionError" in broken["notes"][0]
    kept = json.loads(compare(0, "--json", rate=1500))
    assert (kept["speedup"], kept["against"]["reused"]) == (pytest.approx(1.5), 0)
    assert kept["against"]["commit"] == project.git("rev-parse", "HEAD")
    assert "One repeat" in compare(3, "repeats=1", rate=1500)


def test_a_seed_that_the_command_lacked_is_for_the_trials_only(project):
    options = "import argparse; argparse.ArgumentParser().add_argument('--seed')\n"
    project.write("train.py", options + TRAINER.format(rate=1000, loss=2))
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    said = project.run("compare", "--json", "repeats=1", "--", "python", "train.py", expect=3)
    decision = json.loads(said.stdout)
    assert "same as HEAD" in said.stderr
    assert decision["notes"][-1] == "Compare again with max_repeats=3, which may settle it."
    trials = project.trials(decision["directory"])
    assert all(trial.start.command[-1] == f"--seed={trial.start.seed}" for trial in trials)
    printed = project.run("promote", decision["directory"], "--config", decision["edit"]["name"])
    assert printed.stdout.endswith(" python train.py\n")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--", "python", "train.py"], "git repository"),
        ([], "knobsweep compare -- python"),
        (["+knobs.a=1,2", "--", "env"], "one value"),
        (["search=auto", "--", "env"], "cannot take search"),
    ],
)
def test_bad_usage_is_not_taken_for_discard(in_process, arguments, complaint):
    assert complaint in in_process("compare", *arguments, expect=2).err


@pytest.fixture
def edit_loop(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("edit_loop")


def test_edits_that_change_nothing_are_not_kept_and_stored_trials_save_a_third(edit_loop):
    reusing, separate = (edit_loop.run_loop(12, 0.005, may_reuse) for may_reuse in (True, False))
    assert reusing["keep"] <= 1 and reusing["trials"] < 2 / 3 * separate["trials"]


def test_a_machine_that_changes_between_edits_does_not_decide_them(edit_loop):
    assert edit_loop.run_loop(8, 0.001, drift=0.03)["keep"] == 0
    assert edit_loop.run_loop(8, 0.001, drift=0.03, gain=0.01)["discard"] == 0
