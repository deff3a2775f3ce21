"""What a whole sweep does to a user's files, through the real command."""

import json
import shutil
import subprocess

import pytest
from support.cli import wait_until
from support.files import contents

from knobsweep.base.sweep.store import read_sweep

SAVES = """\
import os, pathlib, shutil
from model import VERSION
weights = pathlib.Path("ckpt/weights")
print("version", VERSION, "from", weights.read_text() if weights.exists() else "scratch")
shutil.rmtree("ckpt", ignore_errors=True)
os.mkdir("ckpt")
weights.write_text("trial " + "x" * int(os.environ.get("SIZE", 0)))
pathlib.Path("ckpt/metrics.txt").write_text("1")
import train
"""
SAVER = "workload.command=[python,saves.py]"


@pytest.fixture
def saver(project):
    project.write("saves.py", SAVES)
    project.write("model.py", "VERSION = 1")
    return project


def first_lines(project, out="out"):
    logs = (trial.directory / "log.txt" for trial in project.trials(out))
    return [log.read_text().splitlines()[0] for log in logs]


def test_resume_and_add_run_the_project_as_it_was(saver):
    saver.write("ckpt/weights", "mine")
    saver.sweep(SAVER, "+knobs.rate=100,200", "repeats=1")
    saver.write("model.py", "VERSION = 22")
    before = contents(saver.folder)
    saver.run("resume", "out", "--repeats", "2")
    saver.run("add", "out", "knobs.rate=300")
    assert set(first_lines(saver)) == {"version 1 from mine"}
    assert contents(saver.folder) == before
    for trial in saver.trials():
        assert (trial.directory / "files/ckpt/weights").read_text() == "trial "
        assert "it read your ckpt/weights" in trial.summary.warnings[-1]
        assert trial.start.isolation == "private"
    assert len({trial.start.code for trial in saver.trials()}) == 1
    assert "code has changed" in saver.run("promote", "out", "--config", "rate=300").stderr


def test_a_moved_project_keeps_its_frozen_code_and_finds_its_data(saver):
    with saver.write("data.bin", "data").open("r+b") as file:
        file.truncate(2**27)
    saver.write("model.py", "VERSION = open('data.bin').read(4)")
    saver.sweep(SAVER, "repeats=1")
    saver.write("model.py", "VERSION = 22")
    moved = saver.outside / "moved"
    shutil.move(saver.folder, moved)
    saver.folder = moved
    saver.run("resume", "out", "--repeats", "2")
    assert first_lines(saver) == ["version data from scratch"] * 2
    assert not (moved / "ckpt").exists()


def test_add_finds_a_file_that_was_made_for_it_and_undoes_edits_to_the_configs(project):
    project.write("my/workload/mine.yaml", "command: sh t.sh\nenv: {STEPS: 60}\npass_knobs: env")
    project.write("t.sh", ". ./$FILE; exec python train.py")
    for name, rate in (("a", 100), ("b", 200)):
        project.write(f"my/knobs/{name}.yaml", f"file: {name}.sh")
        project.write(f"{name}.sh", f"export RATE={rate}")
        if name == "a":
            project.run(
                "-m",
                "--config-dir=my",
                "workload=mine",
                "knobs=a",
                "repeats=1",
                "hydra.sweep.dir=out",
            )
    project.write(
        "my/workload/mine.yaml", "command: sh t.sh\nenv: {STEPS: 70, NEW: 1}\npass_knobs: env"
    )
    project.run("add", "out", "knobs=b")
    seen = {(t.summary.tokens_per_s, t.summary.steps) for t in project.trials()}
    assert seen == {(100, 60), (200, 60)}
    assert not any("NEW" in entry["env"] for entry in project.journal())


def test_add_renders_the_template_as_it_was(project):
    template = project.write("t.j2", "{{ knobs.colour }} old")
    project.sweep("+workload.templates={c:t.j2}", "+knobs.colour=red", "repeats=1")
    template.write_text("{{ knobs.colour }} new")
    project.run("add", "out", "knobs.colour=blue")
    texts = {(trial.directory / "work/c").read_text() for trial in project.trials()}
    assert texts == {"red old", "blue old"}


def test_in_place_runs_in_the_users_folder_and_tells_versions_apart(saver):
    saver.sweep(SAVER, "workload.in_place=true", "repeats=2")
    saver.write("model.py", "VERSION = 22")
    assert "code has changed" in saver.run("resume", "out", "--repeats", "3").stderr
    assert first_lines(saver) == [
        "version 1 from scratch",
        "version 1 from trial ",
        "version 22 from trial ",
    ]
    one, two, three = (trial.start for trial in saver.trials())
    assert one.code == two.code != three.code
    assert one.isolation == "in_place"


def test_the_try_of_init_leaves_a_finished_model_and_writes_no_token(saver):
    token = "hf_MADEUPabcdefghij0123456789ABCDEFGH"
    model = saver.write("ckpt/weights", "three weeks")
    done = saver.run("init", "--", "python", "saves.py", "--hub_token", token, f"--x={token}")
    assert model.read_text() == "three weeks"
    assert "HUB_TOKEN before you sweep" in done.stdout and "MADEUP" not in done.stdout + done.stderr
    assert saver.journal()[0]["argv"] == ["--hub_token", token, f"--x={token}"]
    assert subprocess.run(["grep", "-R", "MADEUP", saver.folder]).returncode == 1


def test_a_sweep_stops_when_linked_data_changes(project):
    with project.write("data.bin", "").open("r+b") as file:
        file.truncate(2**27)
    driver = project.start_sweep("+workload.env.STEP_S=0.02", "repeats=6")
    wait_until(project.journal)
    project.write("data.bin", "other")
    assert "data.bin changed after the sweep began" in project.finish(driver, 1).stderr
    assert {"incomplete", "pending"} <= set(project.statuses().values())
    assert "--accept-changes" in project.run("resume", "out", expect=2).stderr
    project.run("resume", "out", "--accept-changes")
    assert set(project.statuses().values()) == {"ok"}


def test_the_disk_cap_drops_what_the_slowest_wrote_and_says_so(saver):
    sizes = ("+workload.env.SIZE=1000000", "max_disk_gb=0.0045")
    done = saver.sweep(SAVER, "+knobs.rate=100,600,200,500,300,400", "repeats=1", *sizes)
    trials = {trial.configuration.name: trial.directory for trial in saver.trials()}
    kept = {name for name, folder in trials.items() if (folder / "files/ckpt/weights").exists()}
    assert kept == {"rate=100", "rate=600", "rate=500", "rate=400"}
    assert all((folder / "files/ckpt/metrics.txt").exists() for folder in trials.values())
    assert "files/ckpt/weights" in (trials["rate=200"] / "dropped.txt").read_text()
    assert "2 files (0.002 GB) of 2 slower trials were dropped" in done.stderr


def test_a_sweep_whose_trials_fail_alike_stops_and_resumes_once_mended(saver):
    saver.write("model.py", "import absent_module")
    done = saver.sweep(SAVER, "+knobs.rate=range(1,9)", "repeats=2", expect=1)
    assert "failed alike" in done.stderr and "absent_module" in done.stderr.splitlines()[-1]
    assert "failed alike" in saver.run("status", "out").stdout
    assert list(saver.statuses().values()).count("pending") >= 8
    saver.write("model.py", "VERSION = 2")
    assert "frozen again" in saver.run("resume", "out").stderr
    assert set(saver.statuses().values()) == {"ok"}


def test_configurations_that_run_out_of_memory_do_not_stop_a_sweep(project):
    faults = ("+workload.env.FAULT=oom", "+knobs.rate=range(1,9)")
    assert "failed alike" not in project.sweep(*faults, "repeats=1", expect=1).stderr
    assert len(project.journal()) == 8


def test_a_revision_has_its_own_files_and_the_working_trees_data(saver):
    saver.write(".gitignore", "data.txt\nout\nmultirun")
    saver.write("data.txt", "data")
    saver.write("model.py", "import os; VERSION = open('data.txt').read(), os.path.exists('b.py')")
    saver.git("init", "-q"), saver.git("add", "."), saver.git("commit", "-qm", "one")
    saver.write("b.py", ""), saver.git("add", "."), saver.git("commit", "-qm", "two")
    saver.write("model.py", "VERSION = 'edited'")
    before = contents(saver.folder)
    saver.sweep(SAVER, "workload.revision=HEAD~1,HEAD", "repeats=1")
    assert {line.partition(" from")[0] for line in first_lines(saver)} == {
        "version ('data', False)",
        "version ('data', True)",
    }
    old = read_sweep(saver.out).plan.configurations[0]
    command = saver.run("promote", "out", "--config", old.id).stdout
    printed = subprocess.check_output(command, shell=True, env=saver.env, text=True)
    assert printed.startswith("version ('data', False)")
    assert list(saver.out.glob("promoted/**/ckpt/weights"))
    assert contents(saver.folder) == before


def test_revisions_that_would_share_a_build_are_refused(project):
    project.write("kernel.c", "1")
    project.git("init", "-q"), project.git("add", "."), project.git("commit", "-qm", "one")
    project.write("kernel.c", "2"), project.git("commit", "-qam", "two")
    build = project.write("build/lib/kernel.so", "2")
    error = project.sweep("workload.revision=HEAD~1,HEAD", expect=2).stderr
    assert "kernel.c" in error and "build/lib/kernel.so" in error and "Delete the build" in error
    build.unlink()
    assert json.loads(
        project.sweep("workload.revision=HEAD~1,HEAD", "dry_run=true", "--json").stdout
    )
