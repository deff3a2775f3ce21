import subprocess
from pathlib import Path

import pytest

from knobsweep.launcher.project.listing import travelling_files
from knobsweep.launcher.remote.project import places_on_host, roots_of


@pytest.mark.parametrize("is_repository", [False, True])
def test_what_is_ignored_or_generated_is_not_copied(project, is_repository):
    wanted = ["keep.bin", "sub/a b\nc.py", "wandb/sweep.json", "vendored/lib.py"]
    unwanted = ["big.bin", "sub/local.txt", "data/x", "__pycache__/a.pyc", "vendored/build/x"]
    generated = ["env/pyvenv.cfg", "env/lib/x.py", "old/sweep.json", "old/rounds/001.json"]
    for name in wanted + unwanted + generated:
        project.write(name, "")
    # As a Windows editor saves it.
    rules = {".": "\ufeff*.bin\r\n!keep.bin\r\n/data/\r\n", "sub": "local.txt", "vendored": "build"}
    for folder, text in rules.items():
        project.write(f"{folder}/.gitignore", text)
    (project.folder / "link").symlink_to("/somewhere/else")
    subprocess.run(["git", "init", "-q", project.folder / "vendored"], check=True)
    if is_repository:
        project.git("init", "-q")
    listed = {
        name for name in travelling_files(project.folder).files if not name.endswith(".gitignore")
    }
    assert listed == {*wanted, "train.py", "link"}


def test_the_whole_repository_goes_with_the_folders_that_it_leaves_out(project):
    root = project.folder
    project.git("init", "-q")
    project.write(".gitignore", "/sweeps\n")
    for name in ("experiments/x", "sweeps/x", "../trainer/x"):
        project.write(name, "")
    trainers = [root / "../trainer", Path("/only/on/the/host")]
    places = places_on_host(roots_of(root / "experiments", trainers, root / "sweeps"), "/on-host")
    copy = Path(places[str(root)])
    assert places == {
        str(root): str(copy),
        str(root / "sweeps"): str(copy / "sweeps"),
        str(root.parent / "trainer"): str(copy.parent / "trainer"),
    }
