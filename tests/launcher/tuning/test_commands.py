"""`profile` and `tune` on a real PyTorch trainer."""

import json
import sys

import pytest

# It has no seed, and prints only its progress. It waits for its data, which it augments at random.
TRAINER = """
import os, random, time, torch
from torch.utils.data import DataLoader

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * 400

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.randn(4) + random.random()

torch.set_num_threads(1)
for part in range(int(os.environ.get("PARTS", 0))):
    print(f"Map: step={part}")
    time.sleep(0.2)
model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(4, 1))
optimizer = torch.optim.RMSprop(model.parameters(), lr=0.001)
for step, x in enumerate(DataLoader(Slow(), batch_size=4, shuffle=True), 1):
    time.sleep(0.02)
    optimizer.zero_grad()
    (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    print(f"{step // 4:3}%|          | {step}/400 [00:01<00:30]")
"""


def test_profile_measures_a_planted_wait_and_says_what_to_try(project):
    project.write("train.py", TRAINER)
    # What it prints while it prepares its data is not taken for the training.
    project.env["PARTS"] = "15"
    found = json.loads(project.run("profile", "--json", "--time=1", "--", "python train.py").stdout)
    assert 0.08 <= found["phases_s"]["data"] < found["step_time_s"] - 0.02
    first = found["suggestions"][0]
    assert (first["knob"], first["most_gain"] > 1.5) == ("torch.workers", True)


def test_tune_finds_the_workers_proves_equal_losses_and_leaves_an_ordinary_sweep(project):
    project.write("train.py", TRAINER)
    short = ["workload.stop_after.samples=80", "repeats=4"]
    knob = "--knob=torch.workers=null,4"
    done = project.run("tune", "--out=out", knob, *short, "--", sys.executable, "train.py")
    assert "Verdict: faster" in done.stdout
    assert "as fast as the baseline over 400 steps" in " ".join(done.stdout.split())
    assert "DataLoader(..., num_workers=4)" in done.stdout

    losses = {}
    for trial in project.trials():
        seed = trial.start.seed
        if trial.configuration.name in ("baseline", "workers=4"):
            losses.setdefault(seed, set()).add(tuple(trial.summary.quality_curve.values))
    # One curve for each seed, with workers or without, and another for each other seed.
    assert [len(each) for each in losses.values()] == [1] * 5
    assert len(set.union(*losses.values())) == 5

    assert "Which knobs mattered" in project.run("report", "out").stdout
    again = ["--config-dir=out/conf", "--config-name=tune", "dry_run=true"]
    assert "train.py" in project.run(*again).stdout


def test_without_pytorch_it_goes_by_the_log_and_claims_nothing(project):
    project.write(
        "train.py",
        "import time\nfor i in range(9999): print(f'step={i} loss=2'); time.sleep(0.05)",
    )
    done = project.run("tune", "--budget=2m", "--", "python", "train.py")
    assert "no step of a PyTorch optimizer" in " ".join(done.stdout.split())
    assert "Name your own with --knob" in " ".join(done.stdout.split())


def test_a_trainer_that_fails_is_shown_with_its_error(project):
    project.write("train.py", "raise ValueError('no such file: data.bin')")
    assert "data.bin" in project.run("profile", "--", "python", "train.py", expect=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["python", "train.py"], "knobsweep tune -- python train.py"),
        (["--budget=5", "--", "env"], "with its unit"),
        (["--knob=lr", "--", "env"], "batch_size=8,16"),
        (["budget=5m", "--", "env"], "Write --budget"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(project, arguments, message):
    assert message in project.run("tune", *arguments, expect=2).stderr
    assert not (project.folder / "multirun").exists()
